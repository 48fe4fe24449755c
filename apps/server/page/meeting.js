// A copy of one of the server's meetings, arranged for drawing. Only the server changes it.

import { notify, withdraw } from "./notices.js";
import * as server from "./server.js";
import { Tail } from "./tail.js";

const LIVE_REFRESH_MS = 1000;
const UNLISTED_REFRESH_MS = 30_000;
const REST_FACTOR = 30; // A long meeting is costly to fetch, so it is fetched less often.
const CHANGES = ["state", "speaker_named", "speaker_unnamed", "speaker_merged", "revised", "gap", "stream_ended"];
// An outage shows in the status, and a full archive has a notice of its own. `pace` suspects the sample rate, which a
// browser has right.
const UNTOLD_WARNINGS = ["pace", "events_dropped", "producer_lost", "source_lost", "track_paused", "archive_full"];
const CLEARED_BY = { captions_skipped: "caption", recogniser_failed: "caption", no_signal: "turn_started" };
const BLANK = /[\s\p{Cc}\p{Bidi_Control}]/u; // The server may drop these from a word, or add them.

export class Meeting {
  file = { duration: 0, speakers: {}, turns: [], words: [], gaps: [] };
  labels = {}; // These are what the downloads call each speaker.
  spans = new Map(); // These are each speaker's turns, as pairs of a start and an end.
  paragraphs = [];
  tail = new Tail();
  isDeleted = false;
  #views = 0;
  #fetching = false;
  #stale = false;
  #fetchedAt = 0;
  #restMs = 0;
  #warning = null;

  // `summary` needs only an `id` until the server's arrives.
  constructor(summary, onChange) {
    Object.assign(this, { id: summary.id, summary, onChange });
  }

  get title() {
    return titleOf(this.summary);
  }

  get duration() {
    return Math.max(this.file.duration, this.tail.now);
  }

  labelOf(speaker) {
    return speaker ? (this.labels[speaker] ?? speaker) : "Unknown";
  }

  // Takes the server's answer, which outdates any request that is under way.
  take({ summary, meeting, labels, paragraphs }) {
    this.#views++;
    this.file = { words: [], gaps: [], ...meeting };
    Object.assign(this, { summary, labels, paragraphs: withWords(paragraphs, this.file.words), spans: new Map() });
    for (const id of Object.keys(meeting.speakers)) this.spans.set(id, []);
    for (const { speaker, start, end } of meeting.turns) this.spans.get(speaker).push([start, end]);
    if (summary.running) this.tail.trim(this.file);
    else this.tail = new Tail();
    this.onChange();
  }

  // Takes an event of the running stream.
  receive(event) {
    this.tail.add(event);
    if (event.type === "warning" && !UNTOLD_WARNINGS.includes(event.code)) {
      this.#warning = event.code;
      notify("warning", event.message);
    } else if (event.type === CLEARED_BY[this.#warning]) {
      this.#warning = null;
      withdraw("warning");
    }
    if (CHANGES.includes(event.type)) this.refresh();
    else this.#refreshAfter(LIVE_REFRESH_MS);
  }

  // Shows other people's edits. `listed` is this meeting's summary in the newest list, if it is there.
  compareWith(listed) {
    const differs = (key) => listed[key] !== this.summary[key];
    if (this.#stale) this.refresh();
    else if (!listed) this.#refreshAfter(UNLISTED_REFRESH_MS);
    else if (["version", "running", "duration", "keep", "audio"].some(differs)) this.#refreshAfter(LIVE_REFRESH_MS);
  }

  // If this fails, the copy stays as it is, and a later event or poll tries again.
  async refresh() {
    this.#stale = true;
    if (this.#fetching || this.isDeleted) return;
    this.#fetching = true;
    try {
      while (this.#stale) await this.#fetch();
    } catch (error) {
      if (!(error instanceof server.ServerError)) throw error;
      this.#stale = true;
      this.isDeleted = error.status === 404;
      this.onChange();
    } finally {
      this.#fetching = false;
      this.#fetchedAt = performance.now();
    }
  }

  async #fetch() {
    const [views, began] = [this.#views, performance.now()];
    this.#stale = false;
    const view = await server.meeting(this.id);
    if (views === this.#views) this.take(view);
    else this.#stale = true;
    this.#restMs = Math.min(UNLISTED_REFRESH_MS, REST_FACTOR * (performance.now() - began));
  }

  #refreshAfter(leastMs) {
    if (!this.#fetching && performance.now() - this.#fetchedAt > Math.max(leastMs, this.#restMs)) this.refresh();
  }
}

export const titleOf = ({ title, stream }) => title ?? stream ?? "Meeting";

// Cuts each paragraph's text into its words, each with the space before it. The spaces are the server's, so that every
// script reads as it does in a download.
function withWords(paragraphs, words) {
  let next = 0;
  return paragraphs.map((paragraph) => {
    const own = [];
    for (let at = 0; at < paragraph.text.length && next < words.length; next++) {
      const from = at;
      for (let left = words[next].word.split(BLANK).join("").length; left && at < paragraph.text.length; at++) {
        if (!BLANK.test(paragraph.text[at])) left--;
      }
      if (at > from) own.push({ ...words[next], text: paragraph.text.slice(from, at) });
    }
    return { ...paragraph, words: own };
  });
}
