// Keeps a Meeting in step with one run on the server, whether this page feeds it or only watches.

import { Edits } from "./edits.js";
import { notify } from "./notices.js";
import * as server from "./server.js";

// Outages show in the status for as long as they last. `pace` suspects the sample rate, which a browser has right:
// from a page, it only means that the machine is busy.
const UNTOLD_WARNINGS = ["pace", "events_dropped", "producer_lost", "source_lost", "track_paused"];

export class Follower {
  seq = -1;
  #request = null; // the newest for the past, while it is under way

  constructor(meeting, link, { onChange, onRemembered }) {
    Object.assign(this, { meeting, onChange, onRemembered, edits: new Edits(link) });
  }

  add(event) {
    const { meeting } = this;
    const missed = event.type === "state" && event.seq > this.seq;
    this.seq = Math.max(this.seq, event.seq);
    meeting.add(event);
    const confirmed = this.edits.see(event);
    if (confirmed?.type === "remember") this.onRemembered(confirmed.name);
    if (event.type === "warning" && !UNTOLD_WARNINGS.includes(event.code)) notify(event.message);
    // A caption does not say when each of its words came, so only the server can follow a revision word by word.
    const reworded = meeting.words.length && ["revised", "stream_ended"].includes(event.type);
    const overtaken = this.#request && event.type === "revised";
    if (missed || reworded || overtaken || event.code === "events_dropped") this.catchUp();
  }

  // Takes the past from the server. If that fails, the meeting keeps what the events have told.
  async catchUp({ ended = false } = {}) {
    const request = (this.#request = server.meetingOf(this.meeting.stream).catch(() => null));
    const found = await request;
    if (request !== this.#request) return;
    this.#request = null;
    if (found?.run !== this.meeting.run) return;
    if (ended) this.meeting.takeWhole(found.file);
    else this.meeting.takePast(found.file);
    this.onChange();
  }

  // The server will answer no more, so the changes that wait are made here.
  finish() {
    for (const edit of this.edits.waiting.splice(0)) {
      this.meeting.edit(edit);
      if (edit.type === "remember")
        notify(`The stream ended before the server said that it remembers ${edit.name}. Check the known voices.`);
    }
  }
}
