// Paints the timeline's canvases. A `view` is the stretch of time that they show: `from` and `spanS`.

import { colourOf } from "./colours.js";
import { clock } from "./dom.js";

const TICKS_S = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600];
const LEAST_TICK_PX = 64;
const LEAST_BAR_PX = 0.25; // Wider bars would fill every lane of a long meeting.
const HATCH_PX = 7;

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

// `cursor` is the present of a running meeting, or else the place of the sound. It may be null, as may `selected`.
export function drawLane(canvas, { id, spans, provisional }, view, { gaps, cursor, selected }) {
  const { pen, width, height, ticks, x } = surface(canvas, view);
  const thickness = Math.min(26, height - 12);
  const isInSight = (start, end) => end > view.from && start < view.from + view.spanS;
  const trace = (some) => {
    pen.beginPath();
    for (const [start, end] of some) {
      if (!isInSight(start, end)) continue;
      pen.roundRect(x(start), (height - thickness) / 2, Math.max(LEAST_BAR_PX, x(end) - x(start)), thickness, 5);
    }
  };
  const fill = (some, colour) => {
    trace(some);
    pen.fillStyle = colour;
    pen.fill();
  };
  pen.fillStyle = "#ffffff10";
  for (const tick of ticks) pen.fillRect(x(tick), 0, 1, height);
  for (const { start, end } of gaps) {
    if (isInSight(start, end)) hatch(pen, Math.max(0, x(start)), Math.min(width, x(end)), height);
  }
  fill(provisional, `${colourOf(id)}59`);
  fill(spans, colourOf(id));
  if (selected) {
    trace([[selected.start, selected.end]]);
    Object.assign(pen, { strokeStyle: "#fff", lineWidth: 2 }).stroke();
  }
  pen.fillStyle = "#ffffffb0";
  if (cursor) pen.fillRect(x(cursor), 0, 1.5, height);
}

// A gap has stripes, because any even shade would look like provisional speech.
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
  Object.assign(pen, { strokeStyle: "#ffd69966", lineWidth: 1 }).stroke();
  pen.restore();
}

// Gives a cleared canvas at the screen's resolution, with the place of each time on it.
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
