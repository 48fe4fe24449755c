// Checking a meeting by ear: the selected words or turn, and the toolbar that plays, gives away and corrects them.

import { clock, element, setHidden, setText } from "./dom.js";

const SAMPLE_S = 8;

export class Review {
  // A selection has a `start` and an `end`, a `speaker` unless it spans several, and `words` unless it is a turn.
  selection = null;
  #meeting = null;

  // `onMove` gets the time that the user has gone to.
  constructor({ actions, edits, player, onChange, onMove }) {
    Object.assign(this, { actions, edits, player, onChange, onMove });
    element("play").onclick = () => this.#togglePlay();
    element("give").onclick = () => this.#edit(actions.give);
    element("correct").onclick = () => this.correct();
    element("undo").onclick = () => edits.undo(this.#meeting);
    addEventListener("keydown", (event) => this.#press(event));
  }

  // One word is played with what follows it, and several are played alone.
  selectWords(words, play) {
    const { start, speaker } = words[0];
    const end = words.reduce((latest, word) => Math.max(latest, word.end), start);
    const isOnePerson = words.every((word) => word.speaker === speaker);
    this.#select({ start, end, speaker: isOnePerson ? speaker : null, words });
    if (play) this.playSelection();
  }

  // A click on a turn selects and plays it. One beside the turns plays from there.
  clickTimeline(speaker, time, reachS) {
    const turns = this.#meeting.spans.get(speaker) ?? [];
    const within = (marginS) => turns.find(([start, end]) => time >= start - marginS && time <= end + marginS);
    const turn = within(0) ?? within(reachS);
    this.#select(turn && { start: turn[0], end: turn[1], speaker }, turn?.[0] ?? time);
    if (turn) this.playSelection();
    else this.player.play(time);
  }

  stepThroughTurns(speaker, step) {
    const turns = this.#meeting.spans.get(speaker) ?? [];
    const at = this.selection?.start ?? -step * Infinity;
    const turn = step > 0 ? turns.find(([start]) => start > at) : turns.findLast(([start]) => start < at);
    if (turn) this.#select({ start: turn[0], end: turn[1], speaker });
  }

  // The sample is the start of the speaker's longest turn.
  playSample(speaker) {
    const longer = (a, b) => (b[1] - b[0] > a[1] - a[0] ? b : a);
    const [start, end] = this.#meeting.spans.get(speaker).reduce(longer);
    this.#select(null, start);
    this.player.play(start, Math.min(end, start + SAMPLE_S));
  }

  playSelection() {
    const { start, end, words } = this.selection ?? {};
    if (this.selection) this.player.play(start, words?.length === 1 ? Infinity : end);
  }

  correct() {
    if (this.selection?.words) this.#edit(this.actions.correct);
  }

  draw(meeting) {
    if (meeting !== this.#meeting) [this.#meeting, this.selection] = [meeting, null];
    if (!meeting) return;
    const { player, selection } = this;
    setText(element("play"), player.isPlaying ? "Pause" : "Play");
    setText(element("position"), `${clock(player.position)} / ${clock(meeting.duration)}`);
    setText(element("selection"), this.#describe());
    for (const id of ["play", "position"]) setHidden(element(id), !player.hasSound);
    setHidden(element("give"), !selection);
    setHidden(element("correct"), !selection?.words);
    setHidden(element("undo"), !this.edits.canUndo(meeting));
  }

  #describe() {
    if (!this.selection) return `Click a word or a turn to ${this.player.hasSound ? "hear or " : ""}correct it.`;
    const { start, end, speaker, words } = this.selection;
    if (words) return `“${textOf(words)}”`;
    return `${this.#meeting.labelOf(speaker)}, ${clock(start)} to ${clock(end)}`;
  }

  #select(selection, time = selection?.start) {
    this.selection = selection ?? null;
    if (time !== undefined) this.onMove(time);
    this.onChange();
  }

  #togglePlay() {
    this.onMove(this.player.position);
    this.player.toggle();
  }

  async #edit(action) {
    this.player.pause();
    if (!(await action(this.#meeting, this.selection))) return;
    getSelection().removeAllRanges();
    this.#select(null);
  }

  #press(event) {
    const { key, target, ctrlKey, metaKey, shiftKey } = event;
    if (!this.#meeting || target.closest("input, select, dialog")) return;
    if (key === "Escape") this.#select(null);
    else if (key === "z" && (ctrlKey || metaKey) && !shiftKey) this.edits.undo(this.#meeting);
    else if (key === " " && this.player.hasSound && !target.matches("button")) this.#togglePlay();
    else return;
    event.preventDefault();
  }
}

// The first word of a paragraph has no space before it, so it gets one.
export function textOf(words) {
  const spaced = (word, place) => (word.paragraph === words[place - 1]?.paragraph ? word.text : ` ${word.text}`);
  return words.map(spaced).join("").trim();
}
