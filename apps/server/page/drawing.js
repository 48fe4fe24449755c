// Paints the timeline's canvases. A `view` is the stretch of time that they show: `from`, `spanS`, and `now` if live.

import { clock } from "./dom.js";
import { joined } from "./meeting.js";

const COLOURS = [
  "#5eb1ff",
  "#ffb454",
  "#5fd7a7",
  "#f58bb6",
  "#b49cff",
  "#e5dc6b",
  "#5ad4e6",
  "#ff8a73",
  "#a8d977",
  "#d9a6e8",
];
const TICKS_S = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600];
const LEAST_TICK_PX = 64;
const LEAST_BAR_PX = 0.25; // wider ones would fill every lane of a long meeting
const HATCH_PX = 7;

// By the number in an id. A meeting file may have ids without one.
export function colourOf(id) {
  const number = Number(id.match(/\d{1,9}$/)?.[0] ?? [...id].reduce((sum, letter) => sum + letter.codePointAt(0), 0));
  return COLOURS[(number + COLOURS.length - 1) % COLOURS.length];
}

export function drawAxis(canvas, view) {
  const { pen, width, height, ticks, x } = surface(canvas, view);
  pen.font = `12px ${getComputedStyle(canvas).fontFamily}`;
  pen.fillStyle = "#93a0b2";
  pen.textBaseline = "middle";
  for (const tick of ticks) {
    const half = pen.measureText(clock(tick)).width / 2;
    if (x(tick) + half < width) pen.fillText(clock(tick), Math.max(0, x(tick) - half), height / 2);
  }
}

export function drawLane(canvas, speaker, gaps, view) {
  const { pen, height, ticks, x } = surface(canvas, view);
  const thickness = Math.min(26, height - 12);
  const bars = (spans, colour) => {
    pen.fillStyle = colour;
    pen.beginPath();
    for (const [start, end] of spans) {
      if (end > view.from)
        pen.roundRect(x(start), (height - thickness) / 2, Math.max(LEAST_BAR_PX, x(end) - x(start)), thickness, 5);
    }
    pen.fill();
  };
  pen.fillStyle = "#ffffff10";
  for (const tick of ticks) pen.fillRect(x(tick), 0, 1, height);
  for (const { start, end } of gaps) if (end > view.from) hatch(pen, Math.max(0, x(start)), x(end), height);
  bars(joined([...speaker.spans.slice(-1), ...speaker.guesses]), `${colourOf(speaker.id)}59`);
  bars(speaker.spans, colourOf(speaker.id));
  pen.fillStyle = "#ffffff80";
  if (view.now) pen.fillRect(x(view.now), 0, 1.5, height);
}

// Stripes, because any even shade would look like provisional speech.
function hatch(pen, left, right, height) {
  pen.save();
  pen.beginPath();
  pen.rect(left, 0, Math.max(2, right - left), height);
  pen.clip();
  pen.beginPath();
  for (let at = left - height; at < right; at += HATCH_PX) {
    pen.moveTo(at, height);
    pen.lineTo(at + height, 0);
  }
  pen.strokeStyle = "#ffd69966";
  pen.stroke();
  pen.restore();
}

// A cleared canvas at the screen's resolution, with the place of each time on it.
function surface(canvas, { from, spanS }) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const [columns, rows] = [width, height].map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== columns || canvas.height !== rows) Object.assign(canvas, { width: columns, height: rows });
  const pen = canvas.getContext("2d");
  pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  pen.clearRect(0, 0, width, height);
  const leastS = (spanS * LEAST_TICK_PX) / width;
  const tickS = TICKS_S.find((each) => each >= leastS) ?? 3600 * Math.ceil(leastS / 3600);
  const ticks = Array.from({ length: Math.ceil(spanS / tickS) }, (_, i) => (Math.ceil(from / tickS) + i) * tickS);
  return { pen, width, height, ticks, x: (time) => ((time - from) / spanS) * (width - 2) };
}
