// The user's edits on their way to the server. They go in order, and each waits until it is answered, so neither an
// outage nor a reload loses one. The server ignores a change whose id it has seen, so one may be sent twice.

import { counted } from "./dom.js";
import { notify, setCondition, withdraw } from "./notices.js";
import * as server from "./server.js";
import { randomId, store, stored } from "./storage.js";

const MOST_WAITING = 100;
const MOST_UNDONE = 100;
const RETRY_MS = 1000;
const SLOW_MS = 3000;

export class Edits {
  #waiting = stored("edits") ?? [];
  #done = stored("undo") ?? [];
  #sending = null;

  // `onChange` is called when an edit is added or answered. After an answer, it gets the meeting as it now is.
  constructor(onChange) {
    this.onChange = onChange;
    if (this.#waiting.length) this.#sending = this.#send();
  }

  get isWaiting() {
    return this.#waiting.length > 0;
  }

  // An edited meeting is also kept, or the work would be deleted with it.
  add(meeting, edit) {
    if (this.#waiting.length >= MOST_WAITING) {
      return notify("edit", "Too many changes wait for the server, so this one was not made. Try again when it answers.");
    }
    const keep = meeting.summary.keep === false && edit.op !== "keep" ? [{ op: "keep", keep: true }] : [];
    withdraw("edit");
    this.#waiting.push({ meeting: meeting.id, id: randomId(), edits: [edit, ...keep] });
    this.#store();
    this.#sending ??= this.#send();
    queueMicrotask(this.onChange); // A name is also committed in mid-drawing, when its lane is taken away.
  }

  // Gives the last edit of this kind that has not been answered. `speaker` narrows it down.
  waitingFor(meeting, op, speaker) {
    const edits = this.#waiting.filter((change) => change.meeting === meeting.id).map(({ edits }) => edits[0]);
    return edits.findLast((edit) => edit.op === op && edit.speaker === speaker);
  }

  canUndo(meeting) {
    return this.#done.some((change) => change.meeting === meeting.id);
  }

  // Takes back this tab's last edit of the meeting. That may be one that is still on its way.
  async undo(meeting) {
    await this.#sending;
    const place = this.#done.findLastIndex((change) => change.meeting === meeting.id);
    if (place >= 0) this.add(meeting, { op: "undo", edit: this.#done.splice(place, 1)[0].id });
  }

  // Waits for the edits to be answered, but not through an outage.
  async flush() {
    await Promise.race([this.#sending, new Promise((resolve) => setTimeout(resolve, SLOW_MS))]);
  }

  async #send() {
    while (this.#waiting.length) {
      const { meeting, id, edits } = this.#waiting[0];
      const slow = setTimeout(() => this.#tellOfWait(), SLOW_MS);
      const { view, canUndo, error } = await server.editMeeting(meeting, { id, edits }).catch((error) => ({ error }));
      clearTimeout(slow);
      if ([409, 503].includes(error?.status) && error.cause && edits.length > 1) {
        edits.pop(); // A stream that is not stored cannot be kept, but its speakers can still be named.
        continue;
      }
      if (error?.isTemporary) {
        this.#tellOfWait(error.cause ? error.message : "");
        await new Promise((resolve) => setTimeout(resolve, error.status ? 10 * RETRY_MS : RETRY_MS));
        continue;
      }
      if (error) notify("edit", `The change was not made. ${error.message}`);
      if (canUndo && edits[0].op !== "undo") this.#done = [...this.#done, { meeting, id }].slice(-MOST_UNDONE);
      this.#waiting.shift();
      this.#store();
      this.onChange(view);
    }
    setCondition("waiting", "");
    this.#sending = null;
  }

  #tellOfWait(reason = "") {
    const count = counted(this.#waiting.length, "change");
    setCondition("waiting", `The server has not taken ${count} yet. The page keeps trying. ${reason}`.trim());
  }

  #store() {
    store("edits", this.#waiting);
    store("undo", this.#done);
  }
}
