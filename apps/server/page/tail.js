// The newest seconds of a running stream, which its events bring before the server's meeting is fetched again.

const SPEECH = 0.5;
const TOUCH_S = 1e-3;
const MOST_KEPT = 1000; // This bounds the spans and the captions while the meeting cannot be fetched.

export class Tail {
  now = 0;
  floor = null;
  final = []; // These and the provisional spans each have a speaker, a start and an end.
  provisional = [];
  captions = [];
  draft = null;

  add(event) {
    switch (event.type) {
      case "frames":
        if (event.end >= this.now) [this.now, this.provisional] = [event.end, event.final ? [] : speechOf(event)];
        if (event.final) this.final = [...this.final, ...speechOf(event)].slice(-MOST_KEPT);
        break;
      case "state":
        [this.now, this.floor, this.final] = [Math.max(this.now, event.at), event.floor, []];
        break;
      case "floor_changed":
        this.floor = event.speaker;
        break;
      case "speaker_merged":
        for (const item of [...this.final, ...this.provisional, ...this.captions]) {
          if (item.speaker === event.speaker) item.speaker = event.into;
        }
        if (this.floor === event.speaker) this.floor = event.into;
        break;
      case "caption":
        this.captions = [...this.captions, event].slice(-MOST_KEPT);
        if (this.draft?.start < event.end) this.draft = null;
        break;
      case "caption_draft":
        this.draft = event.text ? event : null;
        break;
      case "stream_ended":
        [this.provisional, this.draft] = [[], null];
    }
  }

  // Drops what the meeting file now holds.
  trim({ duration, words }) {
    this.final = this.final.filter(({ end }) => end > duration + TOUCH_S);
    this.captions = this.captions.filter(({ end }) => end > (words.at(-1)?.end ?? 0) + TOUCH_S);
  }
}

// Gives the runs of speech in a `frames` event.
function speechOf({ start, end, step, speakers }) {
  return Object.entries(speakers).flatMap(([speaker, probabilities]) => {
    const frames = probabilities.flatMap((p, i) => (p > SPEECH ? [[start + i * step, start + (i + 1) * step]] : []));
    return joined(frames).map(([from, to]) => ({ speaker, start: from, end: Math.min(end, to) }));
  });
}

// Makes one span of those that touch. They must be in order.
export function joined(spans) {
  const result = [];
  for (const [start, end] of spans) {
    const last = result.at(-1);
    if (last && start <= last[1] + TOUCH_S) last[1] = Math.max(last[1], end);
    else result.push([start, end]);
  }
  return result;
}
