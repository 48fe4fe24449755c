// The captions, in paragraphs by speaker. They scroll along unless the reader has scrolled up.

import { clock, element, fromTemplate, keepChildren, setHidden, setText } from "./dom.js";
import { colourOf } from "./drawing.js";

const PAUSE_S = 3;
const LONGEST_S = 45;
const MOST_PARAGRAPHS = 2000; // downloads have all

const box = element("transcript");
let drawn = {};
let following = true;
let lastTop = 0;

box.onscroll = () => {
  following = box.scrollHeight - box.scrollTop - box.clientHeight < 24 || (following && box.scrollTop >= lastTop);
  lastTop = box.scrollTop;
};
new ResizeObserver(follow).observe(box);

export function drawTranscript(meeting, live) {
  if (drawn.meeting === meeting && drawn.version === meeting.version) return;
  if (drawn.meeting !== meeting) [following, box.scrollTop, lastTop] = [live, 0, 0];
  drawn = { meeting, version: meeting.version };
  const found = paragraphs(meeting);
  const keys = [...found.keys()].slice(-MOST_PARAGRAPHS);
  setHidden(element("transcript-card"), !found.length);
  keepChildren(box, keys.map(String), () => fromTemplate("paragraph")).forEach((node, place) => {
    const { start, speaker, words } = found[keys[place]];
    const [time, name, text] = node.children;
    node.style.setProperty("--speaker", speaker ? colourOf(speaker) : "");
    setText(time, clock(start));
    setText(name, meeting.state.names.get(speaker) ?? speaker ?? "Unknown");
    setText(text, words.join(" "));
  });
  follow();
}

function follow() {
  if (following) box.scrollTop = box.scrollHeight;
}

function paragraphs({ words, state }) {
  const found = [];
  for (const { word, start, end, speaker: id } of words) {
    const speaker = state.resolve(id ?? null);
    let last = found.at(-1);
    if (!last || last.speaker !== speaker || start - last.end > PAUSE_S || start - last.start > LONGEST_S) {
      found.push((last = { start, speaker, words: [] }));
    }
    last.words.push(word);
    last.end = end;
  }
  return found;
}
