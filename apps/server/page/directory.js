// What the server has: its abilities, running streams, meetings and known voices.

import { setCondition, withdraw } from "./notices.js";
import * as server from "./server.js";

const PAGE_SIZE = 30;
const MOST_LISTED = 500; // This is the server's limit. Search finds the older ones.
const VOICES_RETRY_MS = 10_000;
const NO_VOICEPRINTS = "This server makes no voiceprints, so it cannot remember a voice.";
const STORE_DAMAGED = "The server cannot read its file of known voices. Whoever runs it finds the cause in its log.";
const ARCHIVE_FULL = "The server has no room left, so new meetings are not stored. Delete some that you no longer need.";

export class Directory {
  streams = [];
  meetings = [];
  voices = [];
  transcribes = null;
  problem = null; // This is the error that keeps the server from being asked.
  meetingsProblem = "";
  voicesProblem = "";
  #search = "";
  #limit = PAGE_SIZE;
  #askForVoicesAt = 0;
  #requests = 0;

  get isSearching() {
    return Boolean(this.#search);
  }

  get hasOlder() {
    return this.meetings.length === this.#limit && this.#limit < MOST_LISTED;
  }

  isKnown(name) {
    return this.voices.some((voice) => voice.name === name);
  }

  search(text) {
    [this.#search, this.#limit] = [text.trim(), PAGE_SIZE];
  }

  listOlder() {
    this.#limit = Math.min(MOST_LISTED, this.#limit + PAGE_SIZE);
  }

  // Gives false if a later request has overtaken this one. Notices go as their causes are seen to have cleared.
  async refresh() {
    const request = ++this.#requests;
    const found = await this.#fetch().catch((problem) => ({ problem, streams: [] }));
    if (request !== this.#requests) return false;
    if (!found.problem) {
      withdraw("unreachable", "token");
      if (this.problem || found.streams.length < this.streams.length) withdraw("refused");
      if (this.voicesProblem && found.voicesProblem === "") withdraw("store");
      setCondition("archive", found.isFull ? ARCHIVE_FULL : "");
    }
    Object.assign(this, found);
    return true;
  }

  async #fetch() {
    const { transcribes, embedder, archive_full } = await server.health();
    this.transcribes = transcribes;
    const streams = await server.streams();
    const [meetings, voices] = await Promise.all([this.#fetchMeetings(), this.#fetchVoices(embedder)]);
    return { problem: null, streams, isFull: archive_full, ...meetings, ...voices };
  }

  async #fetchMeetings() {
    try {
      return { meetings: await server.meetings({ q: this.#search, limit: this.#limit }), meetingsProblem: "" };
    } catch (error) {
      if (!error.status) throw error;
      return { meetings: [], meetingsProblem: error.message };
    }
  }

  // The server logs each refusal. So it is asked less often while its store is damaged, and if it keeps the voices
  // from this page, only when it may have been restarted.
  async #fetchVoices(embedder) {
    if (performance.now() < this.#askForVoicesAt && !this.problem) return {};
    try {
      const voices = await server.voices();
      this.#askForVoicesAt = 0;
      return { voices, voicesProblem: embedder === "none" ? NO_VOICEPRINTS : "" };
    } catch (error) {
      if (!error.status) throw error;
      this.#askForVoicesAt = performance.now() + (error.status === 403 ? Infinity : VOICES_RETRY_MS);
      return { voices: [], voicesProblem: error.cause === "store" ? STORE_DAMAGED : error.message };
    }
  }
}
