// Decides which meeting is shown, and keeps the address bar in step with it.

import { element, isTyping } from "./dom.js";
import { Meeting } from "./meeting.js";
import { notify, setCondition, withdraw } from "./notices.js";
import * as server from "./server.js";
import { Watching } from "./watching.js";

const SEARCHED_RUNS = 50;

export class Viewer {
  meeting = null;
  listening = null; // The microphone goes on while other meetings are shown.
  #watching = null;
  #stream = null; // Each new run of this stream is shown.
  #lastRun = null;
  #next = null; // This meeting waits until the user has finished typing.
  #opening = null;

  constructor(onChange) {
    this.onChange = onChange;
  }

  // This is the Listening or Watching whose events keep the shown meeting up to date, if any.
  get feed() {
    return [this.listening, this.#watching].find((feed) => feed && !feed.over && feed.meeting === this.meeting);
  }

  get isWaiting() {
    return Boolean(this.#next);
  }

  // Shows a meeting, and then follows `stream` if one is given.
  async open(id, stream = null) {
    this.#opening = id;
    const own = this.listening?.meeting;
    const meeting = own?.id === id ? own : new Meeting({ id }, this.onChange);
    try {
      if (meeting !== own) meeting.take(await server.meeting(id));
    } catch (error) {
      throw error.status === 404 ? new Error("That meeting is no longer on the server.") : error;
    }
    if (this.#opening === id) this.show(meeting, stream);
  }

  // Shows the stream's run or else its last meeting, passing over reconnections in which nobody spoke.
  async openStream(stream, running) {
    this.#follow(stream);
    if (running.some((state) => state.stream === stream)) return this.followRuns(running);
    const meetings = await server.meetings({ stream, limit: SEARCHED_RUNS });
    const last = meetings.find(({ speakers }) => speakers.length) ?? meetings[0];
    if (!last || this.meeting || this.listening) return;
    await this.open(last.id, stream);
    notify("end", `The stream ${stream} has ended.`, { news: true });
  }

  // Takes the states of the running streams, and opens a new run of the followed one.
  async followRuns(running) {
    const state = running.find(({ stream }) => stream === this.#stream);
    if (state && state.run !== this.#lastRun && !this.listening) await this.open(state.run, state.stream);
  }

  show(meeting, stream = null) {
    this.#opening = null;
    this.#lastRun = meeting?.id;
    this.#next = { meeting, stream };
    this.onChange();
  }

  // Stays with the shown meeting whatever its stream does next, because the user has begun to work on it.
  stay() {
    if (!this.feed && this.#stream) this.#follow(null);
  }

  // Carries out the change of meeting that waits, unless it would take a field or a question from under the user.
  update() {
    if (this.listening?.over) this.listening = null;
    const mustWait = this.#next && this.meeting && (isTyping() || element("dialog").open);
    setCondition("next", mustWait ? "A new meeting opens when you have finished here." : "", { news: true });
    if (!this.#next || mustWait) return;
    const { meeting, stream } = this.#next;
    this.#next = null;
    this.#watching?.stop();
    withdraw("end", "warning", "edit", "offer", "sound");
    this.meeting = meeting;
    const isOthers = meeting?.summary.running && meeting !== this.listening?.meeting;
    this.#watching = isOthers ? new Watching(meeting, this.onChange) : null;
    this.#follow(stream);
  }

  #follow(stream) {
    this.#stream = stream;
    const query = stream ? { stream } : this.meeting && { meeting: this.meeting.id };
    history.replaceState(null, "", location.pathname + (query ? `?${new URLSearchParams(query)}` : ""));
  }
}
