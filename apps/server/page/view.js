// Draws a Meeting. Whatever comes from the server goes into the page as text, never as markup.

import { SHOWN_S, joined } from "./meeting.js";

const COLOURS = ["#5eb1ff", "#ffb454", "#5fd7a7", "#f58bb6", "#b49cff", "#e5dc6b", "#5ad4e6", "#ff8a73", "#a8d977", "#d9a6e8"];
const TICK_S = 5;

export const element = (id) => document.getElementById(id);
const colourOf = (id) => COLOURS[(id.slice(1) - 1) % COLOURS.length];
const clock = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;

export class View {
  #lanes = new Map();

  constructor(onRename) {
    this.onRename = onRename;
  }

  // `now` is the time at the right edge, once the timeline is full.
  draw(meeting, now, editable) {
    const from = Math.max(0, now - SHOWN_S);
    const present = meeting.present;
    const totalS = present.reduce((sum, speaker) => sum + speaker.talkS, 0);
    for (const [id, lane] of this.#lanes) {
      if (!present.some((speaker) => speaker.id === id)) {
        lane.remove();
        this.#lanes.delete(id);
      }
    }
    present.forEach((speaker, place) => {
      const lane = this.#lanes.get(speaker.id) ?? this.#addLane(speaker.id, place);
      const input = lane.querySelector("input");
      const share = `${Math.round((100 * speaker.talkS) / (totalS || 1))}%`;
      input.dataset.name = speaker.name;
      if (input !== document.activeElement) input.value = speaker.name;
      input.disabled = !editable || !speaker.talkS;
      lane.classList.toggle("speaking", editable && meeting.isSpeaking(speaker));
      setText(lane.querySelector(".time"), clock(speaker.talkS));
      setText(lane.querySelector(".share"), share);
      lane.querySelector(".meter span").style.width = share;
      drawLane(lane.querySelector("canvas"), speaker, meeting.gaps, from, now);
    });
    const { floor, names } = meeting.state;
    setText(element("floor").firstChild, floor ? (names.get(floor) ?? floor) : "Nobody yet");
    element("floor").style.setProperty("--speaker", floor ? colourOf(floor) : "");
    setText(element("count"), String(present.filter((speaker) => speaker.talkS).length));
    setText(element("clock"), clock(meeting.now));
    element("empty").hidden = present.length > 0;
    drawAxis(element("axis"), from);
  }

  #addLane(id, place) {
    const lane = element("lane").content.firstElementChild.cloneNode(true);
    const input = lane.querySelector("input");
    lane.style.setProperty("--speaker", colourOf(id));
    lane.querySelector(".id").textContent = id;
    input.ariaLabel = `Name of ${id}`;
    input.onchange = () => input.value.trim() && this.onRename(id, input.value);
    input.onkeydown = ({ key, isComposing }) => {
      if (key === "Escape") input.value = input.dataset.name;
      if (!isComposing && (key === "Escape" || key === "Enter")) input.blur();
    };
    element("lanes").insertBefore(lane, element("lanes").children[place] ?? null);
    this.#lanes.set(id, lane);
    return lane;
  }
}

// Only on a change, or a screen reader would repeat it.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// A cleared canvas at the screen's resolution, with the place of each time on it.
function surface(canvas, from) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const [columns, rows] = [width, height].map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== columns || canvas.height !== rows) Object.assign(canvas, { width: columns, height: rows });
  const pen = canvas.getContext("2d");
  pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  pen.clearRect(0, 0, width, height);
  const ticks = Array.from({ length: SHOWN_S / TICK_S }, (_, i) => (Math.ceil(from / TICK_S) + i) * TICK_S);
  return { pen, width, height, ticks, x: (time) => ((time - from) / SHOWN_S) * (width - 2) };
}

function drawAxis(canvas, from) {
  const { pen, width, height, ticks, x } = surface(canvas, from);
  pen.font = `12px ${getComputedStyle(canvas).fontFamily}`;
  pen.fillStyle = "#93a0b2";
  pen.textBaseline = "middle";
  for (const tick of ticks.filter((each) => width > 480 || each % (2 * TICK_S) === 0)) {
    const half = pen.measureText(clock(tick)).width / 2;
    if (x(tick) + half < width) pen.fillText(clock(tick), Math.max(0, x(tick) - half), height / 2);
  }
}

function drawLane(canvas, speaker, gaps, from, now) {
  const { pen, height, ticks, x } = surface(canvas, from);
  const bars = (spans) => {
    pen.beginPath();
    for (const [start, end] of spans) pen.roundRect(x(start), height / 2 - 13, Math.max(2, x(end) - x(start)), 26, 6);
    pen.fill();
  };
  pen.fillStyle = "#ffffff10";
  for (const tick of ticks) pen.fillRect(x(tick), 0, 1, height);
  for (const [start, end] of gaps) pen.fillRect(x(start), 0, x(end) - x(start), height);
  pen.fillStyle = `${colourOf(speaker.id)}59`;
  bars(joined([...speaker.spans.slice(-1), ...speaker.guesses]));
  pen.fillStyle = colourOf(speaker.id);
  bars(speaker.spans);
  pen.fillStyle = "#ffffff80";
  pen.fillRect(x(now), 0, 1.5, height);
}
