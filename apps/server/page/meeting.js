// What the page draws of a stream: its state, and each speaker's recent speech. No drawing here.

import { StreamState } from "./state.js";

export const SHOWN_S = 40;
const SPEECH = 0.5;
const TOUCH_S = 1e-3;

export class Meeting {
  state = new StreamState();
  gaps = [];
  #spans = new Map(); // final speech, by speaker

  get now() {
    return Math.max(this.state.at, this.state.provisional?.end ?? 0);
  }

  // Everyone who has a lane. A voice that was only ever a guess has one for as long as the guess stands.
  get present() {
    const { talkTime, names, provisional } = this.state;
    const guesses = new Map(provisional ? speech(provisional).map(([id, spans]) => [this.state.resolve(id), spans]) : []);
    const speakers = [...new Set([...talkTime.keys(), ...guesses.keys()])].map((id) => ({
      id,
      name: names.get(id) ?? "",
      talkS: talkTime.get(id) ?? 0,
      spans: this.#spans.get(id) ?? [],
      guesses: guesses.get(id) ?? [],
    }));
    return speakers.filter((each) => each.talkS || each.guesses.length).sort((a, b) => a.id.slice(1) - b.id.slice(1));
  }

  add(event) {
    this.state.add(event);
    if (event.type === "frames" && event.final) {
      for (const [id, spans] of speech(event)) this.#extend(id, spans);
    } else if (event.type === "speaker_merged") {
      this.#extend(event.into, this.#spans.get(event.speaker) ?? []);
      this.#spans.delete(event.speaker);
    } else if (event.type === "revised") {
      const outside = ([start, end]) => [[start, Math.min(end, event.start)], [Math.max(start, event.end), end]];
      for (const [id, spans] of this.#spans) this.#spans.set(id, spans.flatMap(outside).filter(([a, b]) => a < b));
      for (const { speaker, start, end } of event.turns) this.#extend(this.state.resolve(speaker), [[start, end]]);
    } else if (event.type === "gap") {
      this.gaps = this.#recent([...this.gaps, [event.start, event.end]]);
    }
  }

  isSpeaking(speaker) {
    return speaker.guesses.at(-1)?.[1] > this.now - 0.1;
  }

  #extend(id, spans) {
    const all = [...(this.#spans.get(id) ?? []), ...spans].sort((a, b) => a[0] - b[0]);
    this.#spans.set(id, this.#recent(joined(all)));
  }

  #recent(spans) {
    return spans.filter(([, end]) => end > this.now - 2 * SHOWN_S);
  }
}

// Each speaker of a `frames` event, with the spans in which they speak.
function speech({ start, step, speakers }) {
  const span = (p, i) => (p > SPEECH ? [[start + i * step, start + (i + 1) * step]] : []);
  return Object.entries(speakers).map(([id, probabilities]) => [id, joined(probabilities.flatMap(span))]);
}

// Sorted spans, with those that touch made one.
export function joined(spans) {
  const result = [];
  for (const [start, end] of spans) {
    const last = result.at(-1);
    if (last && start <= last[1] + TOUCH_S) last[1] = Math.max(last[1], end);
    else result.push([start, end]);
  }
  return result;
}
