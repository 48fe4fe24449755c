// Shows a meeting: its title and totals, the timeline, the transcript, and the hints that fit the moment.

import { colourOf } from "./colours.js";
import { clock, dateAndTime, editInPlace, element, setHidden, setNote, setSavedValue, setText } from "./dom.js";
import { drawAxis } from "./drawing.js";
import { Lanes, speakersOf } from "./lanes.js";
import { Review } from "./review.js";
import { Transcript } from "./transcript.js";
import { Viewport } from "./viewport.js";

const GLIDE_S = 0.3; // The timeline scrolls on so far while it waits for the next event.
const GAP_CAUSES = {
  overload: "the server was too busy and skipped it",
  disconnected: "the connection was lost",
};
const NO_RECOGNISER =
  "There is no transcript, because this server has no speech recogniser. Whoever runs it can add one with --asr-model.";

export class Board {
  #meeting = null;
  #wasLive = false;
  #present = { received: 0, at: 0, shown: 0 };

  // `onWork` is called when the user begins to select or play.
  constructor({ actions, edits, player, onChange, onWork }) {
    Object.assign(this, { edits, player });
    const onClick = (canvas, time, reachS) => review.clickTimeline(canvas.closest(".lane")?.dataset.key, time, reachS);
    this.viewport = new Viewport({ onChange, onClick });
    this.transcript = new Transcript({
      onSelect: (words, play) => review.selectWords(words, play),
      onCorrect: () => review.correct(),
    });
    const onMove = (time) => {
      this.viewport.reveal(time);
      this.transcript.reveal(time);
      onWork();
    };
    const review = (this.review = new Review({ actions, edits, player, onChange, onMove }));
    this.lanes = new Lanes(edits, {
      onRename: actions.rename,
      onRemember: actions.remember,
      onMerge: actions.merge,
      onSample: (_, speaker) => review.playSample(speaker),
      onStep: (_, speaker, step) => review.stepThroughTurns(speaker, step),
      onPlaySelection: () => review.playSelection(),
    });
    editInPlace(element("title"), (title) => edits.add(this.#meeting, { op: "title", title }));
    element("keep").onclick = () => edits.add(this.#meeting, { op: "keep", keep: true });
    element("delete").onclick = () => actions.delete(this.#meeting);
    element("attach").onclick = () => actions.attachRecording(this.#meeting);
    element("save").onsubmit = (submit) => {
      submit.preventDefault();
      actions.download(this.#meeting);
    };
  }

  draw({ meeting, feed, listening }, directory) {
    const { player, review, viewport } = this;
    const live = Boolean(feed);
    if (meeting !== this.#meeting) {
      viewport.reset({ recentOnly: live && feed === listening });
      this.#present = { received: 0, at: 0, shown: 0 };
    } else if (this.#wasLive && !live) {
      viewport.showWhole();
    }
    [this.#meeting, this.#wasLive] = [meeting, live];
    player.load(meeting);
    review.draw(meeting);
    setHidden(element("welcome"), Boolean(meeting));
    setHidden(element("meeting"), !meeting);
    if (!meeting) return;

    const { hasSound } = player;
    const { selection } = review;
    const speakers = speakersOf(meeting);
    const playhead = player.isPlaying ? player.position : null;
    const durationS = live ? this.#glide(meeting.duration) : meeting.duration;
    const canRemember = !directory.voicesProblem && (live || hasSound);
    this.#drawAbout(meeting, speakers, live);
    setNote(element("gaps"), gapsInWords(meeting.file.gaps));
    setText(element("hint"), hint(live, hasSound, canRemember));
    setHidden(element("attach"), live || hasSound);
    setHidden(element("key"), !live);
    setHidden(element("zoom"), !speakers.length);
    const view = viewport.update(durationS, live, hasSound ? player.position : null);
    const cursor = live ? durationS : hasSound && player.position;
    const flowing = live && feed.flowing;
    const unseen = this.lanes.draw(meeting, speakers, view, { live, flowing, cursor, selection, canRemember, hasSound });
    drawAxis(element("axis"), view);
    setNote(element("empty"), unseen ? lanesHint(unseen, live) : speakers.length ? "" : emptyHint(live));
    this.transcript.draw(meeting, { live, selection, playhead });
    setNote(element("no-transcript"), this.transcript.isEmpty ? transcriptHint(live, directory.transcribes) : "");
  }

  #drawAbout(meeting, speakers, live) {
    const { summary, tail, isDeleted } = meeting;
    const fate = isDeleted ? "Not on the server" : summary.expires && `Stored until ${dateAndTime(summary.expires)}`;
    const facts = [summary.title && summary.stream, dateAndTime(summary.started), fate];
    element("title").placeholder = summary.stream ?? "Meeting";
    setSavedValue(element("title"), this.edits.waitingFor(meeting, "title")?.title ?? summary.title ?? "");
    setText(element("facts"), facts.filter(Boolean).join(" · "));
    setHidden(element("keep"), summary.keep !== false || isDeleted);
    setHidden(element("delete"), live || isDeleted);
    setHidden(element("floor-field"), !live);
    setText(element("floor"), tail.floor ? meeting.labelOf(tail.floor) : "Nobody yet");
    element("floor").style.setProperty("--speaker", tail.floor ? colourOf(tail.floor) : "");
    setText(element("count"), String(speakers.filter(({ isDecided }) => isDecided).length));
    setText(element("clock"), clock(meeting.duration));
  }

  // Gives a present that moves smoothly between events, and never back.
  #glide(receivedS) {
    const present = this.#present;
    if (receivedS > present.received) Object.assign(present, { received: receivedS, at: performance.now() });
    const glideS = present.received ? Math.min(GLIDE_S, (performance.now() - present.at) / 1000) : 0;
    return (present.shown = Math.max(present.shown, present.received + glideS));
  }
}

function lanesHint(count, live) {
  const who = live ? "who have been silent longest" : "who said least";
  return `There are no lanes for the unnamed speakers ${who} (${count}). The downloads include them.`;
}

function emptyHint(live) {
  return live ? "Nobody has spoken yet. Each voice gets a lane." : "Nobody was heard.";
}

function hint(live, hasSound, canRemember) {
  if (!live && !hasSound) return "This meeting's sound was not kept.";
  return `Names last for this meeting only.${canRemember ? " Remember stores the voice, to name it next time." : ""}`;
}

function transcriptHint(live, transcribes) {
  if (transcribes === false) return NO_RECOGNISER;
  return live ? "No words have come yet." : "There is no transcript. Captions were off, or no words were recognised.";
}

function gapsInWords(gaps) {
  if (!gaps.length) return "";
  const lengthOf = (some) => some.reduce((sum, { start, end }) => sum + end - start, 0);
  const seconds = (some) => `${Math.max(0.1, lengthOf(some)).toFixed(1)} s`;
  const { start, reason } = gaps.at(-1);
  const total = gaps.length > 1 ? ` In all, ${seconds(gaps)} are missing in ${gaps.length} places.` : "";
  const cause = GAP_CAUSES[reason] ?? "its source did not deliver it";
  // After a lost connection, the server counts from the last audio, however late that came.
  const least = reason === "disconnected" ? "at least " : "";
  return `Striped: ${least}${seconds(gaps.slice(-1))} of audio at ${clock(start)} is missing, as ${cause}.${total}`;
}
