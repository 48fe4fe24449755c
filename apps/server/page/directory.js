// What the server has: its abilities, running streams and known voices.

import * as server from "./server.js";

export class Directory {
  streams = [];
  voices = [];
  transcribes = false;
  problem = null; // the error that keeps the streams from being listed
  voicesProblem = "";
  #voicesClosed = false;
  #requests = 0;

  // The names of the known voices, or null if this server will remember none.
  get known() {
    return this.voicesProblem ? null : new Set(this.voices.map(({ name }) => name));
  }

  async refresh() {
    const request = ++this.#requests;
    const found = await this.#fetch().catch((problem) => ({ problem, streams: [] }));
    if (request === this.#requests) Object.assign(this, found);
  }

  async #fetch() {
    const { transcribes, embedder } = await server.health();
    this.transcribes = transcribes;
    const found = { streams: await server.streams(), problem: null };
    if (this.#voicesClosed && !this.problem) return found; // the server logs each refusal
    try {
      const voicesProblem =
        embedder === "none" ? "This server makes no voiceprints, so it cannot remember a voice." : "";
      this.#voicesClosed = false;
      return { ...found, voices: await server.voices(), voicesProblem };
    } catch (error) {
      this.#voicesClosed = error.status > 0;
      return { ...found, voices: [], voicesProblem: error.message };
    }
  }
}
