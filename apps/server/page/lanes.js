// A lane for each speaker, with the controls that name, remember, merge and play them.

import { colourOf } from "./colours.js";
import { clock, editInPlace, element, fromTemplate, keepChildren, setHidden, setSavedValue, setText } from "./dom.js";
import { drawLane } from "./drawing.js";
import { joined } from "./tail.js";

const MOST_LANES = 64; // Each lane has a canvas. Named speakers get theirs beyond this number.
const STEPS = { ArrowLeft: -1, ArrowRight: 1 };

// Gives everyone who has spoken, in the order of their ids. A voice that is only provisional is among them meanwhile.
export function speakersOf({ file, spans, tail }) {
  const ids = new Set([...spans.keys(), ...[...tail.final, ...tail.provisional].map(({ speaker }) => speaker)]);
  const own = (items, id) => items.filter(({ speaker }) => speaker === id).map(({ start, end }) => [start, end]);
  const speakers = [...ids].map((id) => {
    const [past, recent] = [spans.get(id) ?? [], own(tail.final, id)];
    const final = recent.length ? [...past.slice(0, -1), ...joined([...past.slice(-1), ...recent])] : past;
    const provisional = joined([...final.slice(-1), ...own(tail.provisional, id)]);
    const { name, talk_time: talkS = 0 } = file.speakers[id] ?? {};
    const isDecided = spans.has(id) || recent.length > 0;
    return { id, name: name ?? "", talkS, isDecided, spans: final, provisional, lastS: provisional.at(-1)?.[1] ?? 0 };
  });
  const byMaker = (a, b) => /^N\d/.test(a.id) - /^N\d/.test(b.id);
  return speakers.sort((a, b) => byMaker(a, b) || a.id.length - b.id.length || (a.id < b.id ? -1 : 1));
}

export class Lanes {
  #meeting = null;

  // Each of the `handlers` gets a meeting and a speaker's id.
  constructor(edits, handlers) {
    Object.assign(this, { edits, handlers });
  }

  // Gives how many of `everyone` have no lane.
  draw(meeting, everyone, view, { live, flowing, cursor, selection, canRemember, hasSound }) {
    if (meeting !== this.#meeting) keepChildren(element("lanes"), []);
    this.#meeting = meeting;
    const speakers = withLanes(everyone, meeting.tail.floor, live);
    const totalS = everyone.reduce((sum, speaker) => sum + speaker.talkS, 0);
    const ids = speakers.map(({ id }) => id);
    const lanes = keepChildren(element("lanes"), ids, (id) => this.#create(meeting, id));
    speakers.forEach(({ id, name, talkS, isDecided, lastS }, place) => {
      const find = (selector) => lanes[place].querySelector(selector);
      const share = `${Math.round((100 * talkS) / (totalS || 1))}%`;
      const renaming = this.edits.waitingFor(meeting, "rename", id);
      const button = (selector, label, isShown) => {
        find(selector).ariaLabel = `${label} ${name ? `${name} (${id})` : id}`;
        setHidden(find(selector), !isShown || !isDecided);
      };
      setSavedValue(find("input"), renaming ? (renaming.name ?? "") : name);
      find("input").readOnly = !isDecided;
      button(".remember", "Remember", canRemember);
      button(".merge", "Merge", speakers.length > 1);
      button(".sample", "Hear", hasSound && talkS > 0);
      lanes[place].classList.toggle("speaking", flowing && lastS > meeting.tail.now - 0.1);
      lanes[place].classList.toggle("merging", Boolean(this.edits.waitingFor(meeting, "merge", id)));
      setText(find(".time"), clock(talkS));
      setText(find(".share"), share);
      find(".meter span").style.width = share;
    });
    // Painting reads the layout, so it comes after every change to the document.
    speakers.forEach((speaker, place) => {
      const selected = selection?.speaker === speaker.id ? selection : null;
      drawLane(lanes[place].querySelector("canvas"), speaker, view, { gaps: meeting.file.gaps, cursor, selected });
    });
    return everyone.length - speakers.length;
  }

  #create(meeting, id) {
    const { onRename, onRemember, onMerge, onSample, onStep, onPlaySelection } = this.handlers;
    const lane = fromTemplate("lane");
    const [input, canvas] = lane.querySelectorAll("input, canvas");
    lane.style.setProperty("--speaker", colourOf(id));
    lane.querySelector(".id").textContent = id;
    input.ariaLabel = `Name of ${id}`;
    editInPlace(input, (name, before) => onRename(meeting, id, name, before));
    lane.querySelector(".remember").onclick = () => onRemember(meeting, id, input.value.trim());
    lane.querySelector(".merge").onclick = () => onMerge(meeting, id);
    lane.querySelector(".sample").onclick = () => onSample(meeting, id);
    canvas.ariaLabel = `Turns of ${id}. Arrow keys select one, and Enter plays it.`;
    canvas.onkeydown = ({ key }) => {
      if (STEPS[key]) onStep(meeting, id, STEPS[key]);
      else if (key === "Enter") onPlaySelection();
    };
    return lane;
  }
}

// The lanes go to those who talked last or, in a finished meeting, most.
function withLanes(speakers, floor, live) {
  const rank = ({ lastS, talkS }) => (live ? lastS : talkS);
  const first = new Set(speakers.toSorted((a, b) => rank(b) - rank(a)).slice(0, MOST_LANES));
  return speakers.filter((each) => first.has(each) || each.name || each.id === floor);
}
