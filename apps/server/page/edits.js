// The user's changes to a running stream's speakers. Each waits here until the server has answered it, so a lost
// connection loses none. They go one at a time, as a refusal does not say which message it is about.

const MOST_WAITING = 100;
const ANSWERS = {
  name: "speaker_named",
  remember: "speaker_named",
  unname: "speaker_unnamed",
  merge: "speaker_merged",
};

export class Edits {
  waiting = [];
  #sent = false;

  constructor(link) {
    this.link = link;
  }

  // Gives whether there was room.
  add(edit) {
    if (this.waiting.length >= MOST_WAITING) return false;
    this.waiting.push(edit);
    this.#sendNext();
    return true;
  }

  // The connection is new, so what was sent on the last one may be lost.
  sendAgain() {
    this.#sent = false;
  }

  // Takes every event. Gives the edit that it confirms, if any.
  see(event) {
    const [edit] = this.waiting;
    const confirmed =
      edit && event.type === ANSWERS[edit.type] && event.speaker === edit.speaker && (event.score ?? 1) === 1;
    const answered = this.#sent ? confirmed || event.code === "bad_message" : confirmed && edit.type === "merge";
    if (answered) {
      this.waiting.shift();
      this.#sent = false;
    }
    this.#sendNext();
    return answered && confirmed ? edit : null;
  }

  // The name that a speaker is about to get: "" for none, and undefined if no change waits.
  nameOf(speaker) {
    const edit = this.waiting.findLast((each) => each.speaker === speaker && each.type !== "merge");
    return edit && (edit.name ?? "");
  }

  #sendNext() {
    if (!this.#sent && this.waiting.length && this.link.heard) this.#sent = this.link.send(this.waiting[0]);
  }
}
