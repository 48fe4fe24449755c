// The transcript, in the server's paragraphs. Its words can be selected, and it scrolls along with the stream or the
// sound unless the reader has scrolled away.

import { colourOf } from "./colours.js";
import { clock, element, fromTemplate, keepChildren, setHidden, setText } from "./dom.js";

const PAUSE_S = 3;
const NEAR_END_PX = 24;
const LEAST_VISIBLE_PX = 60;

const box = element("transcript");

export class Transcript {
  #words = []; // These are all the stored words in order, each with its `node` and its `paragraph`.
  #drawn = [];
  #marked = { selected: [], playing: [] };
  #anchor = -1; // The selection runs from the word at this place to the one at `#head`.
  #head = -1;
  #following = true;
  #lastTop = 0;

  // `onSelect` gets the selected words, and whether to play them.
  constructor({ onSelect, onCorrect }) {
    this.onSelect = onSelect;
    box.onclick = (event) => this.#click(event);
    box.ondblclick = ({ target }) => "place" in target && onCorrect();
    box.onkeydown = (event) => this.#press(event);
    box.onscroll = () => {
      const isAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < NEAR_END_PX;
      this.#following = isAtEnd || (this.#following && box.scrollTop >= this.#lastTop);
      this.#lastTop = box.scrollTop;
    };
    document.addEventListener("selectionchange", () => this.#takeBrowsersSelection());
  }

  get isEmpty() {
    return !box.firstChild;
  }

  // `playhead` is the place of the sound while it plays, and otherwise null.
  draw(meeting, { live, selection, playhead }) {
    const parts = [meeting, meeting.paragraphs, meeting.tail.captions, meeting.tail.draft, selection];
    const changed = parts.map((part, place) => part !== this.#drawn[place]);
    this.#drawn = parts;
    box.classList.toggle("live", live);
    box.ariaLive = live ? "polite" : "off";
    if (changed[0]) [this.#following, box.scrollTop, this.#lastTop, this.#head] = [true, 0, 0, -1];
    if (changed.slice(0, -1).includes(true)) this.#drawParagraphs(meeting);
    if (changed.includes(true)) this.#mark("selected", selection ? this.#wordsIn(selection) : []);
    if (live && this.#following && !selection) box.scrollTop = box.scrollHeight;
    this.#followSound(playhead);
  }

  // Scrolls to the words that are spoken at a time.
  reveal(time) {
    const word = this.#words.find(({ end }) => end > time);
    if (word && !isInSight(word.node)) scrollTo(word.node);
  }

  #drawParagraphs(meeting) {
    const paragraphs = withTail(meeting);
    const keys = paragraphs.map((_, place) => String(place));
    this.#words = [];
    setHidden(box, !paragraphs.length);
    keepChildren(box, keys, () => fromTemplate("paragraph")).forEach((paragraph, place) => {
      const { start, speaker, words } = paragraphs[place];
      const [time, name, text] = paragraph.children;
      paragraph.style.setProperty("--speaker", speaker ? colourOf(speaker) : "");
      setText(time, clock(start));
      setText(name, meeting.labelOf(speaker));
      while (text.childElementCount > words.length) text.lastChild.remove();
      let node = null;
      for (const word of words) {
        node = (node ? node.nextSibling : text.firstChild) ?? text.appendChild(document.createElement("span"));
        setText(node, word.text);
        if (node.className || word.kind) {
          Object.assign(node, { className: word.kind ?? "", ariaHidden: word.kind === "draft" });
        }
        if (word.kind) delete node.place;
        else node.place = this.#words.push({ ...word, node, paragraph }) - 1;
      }
    });
    this.#marked.playing = []; // The loop above has cleared the marks.
  }

  #wordsIn({ start, end, speaker }) {
    const isInside = (word) => word.start + word.end >= 2 * start && word.start + word.end <= 2 * end;
    return this.#words.filter((word) => isInside(word) && (!speaker || word.speaker === speaker));
  }

  #mark(name, words) {
    for (const { node } of this.#marked[name]) node.classList.remove(name);
    for (const { node } of words) node.classList.add(name);
    this.#marked[name] = words;
  }

  #followSound(playhead) {
    const [before] = this.#marked.playing;
    const word = playhead === null ? undefined : this.#words.findLast(({ start }) => start <= playhead + 0.01);
    if (word === before) return;
    this.#mark("playing", word ? [word] : []);
    if (word && (!before || isInSight(before.node)) && !isInSight(word.node)) scrollTo(word.node);
  }

  #select(anchor, head, play) {
    [this.#anchor, this.#head] = [anchor, head];
    const words = this.#words.slice(Math.min(anchor, head), Math.max(anchor, head) + 1);
    if (words.length) this.onSelect(words, play);
  }

  // A click on a name or a time takes the whole paragraph.
  #click({ target, shiftKey }) {
    if (shiftKey && "place" in target && this.#head >= 0) return this.#select(this.#anchor, target.place, false);
    if (!getSelection().isCollapsed && !target.matches("time, bdi")) return;
    const isOwn = (word) => word.paragraph === target.parentElement;
    if ("place" in target) this.#select(target.place, target.place, true);
    else if (this.#words.some(isOwn)) this.#select(this.#words.findIndex(isOwn), this.#words.findLastIndex(isOwn), true);
  }

  // A word is selected if any of its letters is. The space before it does not count.
  #takeBrowsersSelection() {
    const selection = getSelection();
    if (selection.isCollapsed || !box.contains(selection.anchorNode)) return;
    const range = selection.getRangeAt(0);
    const isCovered = ({ node, paragraph, text }) => {
      if (!range.intersectsNode(paragraph) || !range.intersectsNode(node)) return false;
      const from = range.startContainer === node.firstChild ? range.startOffset : 0;
      const to = range.endContainer === node.firstChild ? range.endOffset : text.length;
      return Boolean(text.slice(from, to).trim());
    };
    const first = this.#words.findIndex(isCovered);
    if (first >= 0) this.#select(first, this.#words.findLastIndex(isCovered), false);
  }

  #press(event) {
    const words = this.#words;
    const paragraph = words[this.#head]?.paragraph;
    const firstOf = (node) => words.findIndex((word) => word.paragraph === node);
    const move = {
      ArrowLeft: () => this.#head - 1,
      ArrowRight: () => this.#head + 1,
      ArrowUp: () => firstOf(paragraph?.previousSibling),
      ArrowDown: () => firstOf(paragraph ? paragraph.nextSibling : box.firstChild),
    }[event.key];
    if (event.key === "Enter" && paragraph) this.#select(this.#anchor, this.#head, true);
    if (!move || event.altKey) return;
    event.preventDefault();
    const head = move();
    if (!words[head]) return;
    this.#select(event.shiftKey && paragraph ? this.#anchor : head, head, false);
    if (!isInSight(words[head].node)) scrollTo(words[head].node);
  }
}

// Gives the stored paragraphs, followed by the captions that have come since and by the draft.
// Stored words that those repeat are left out meanwhile.
function withTail({ paragraphs, tail: { captions, draft } }) {
  const recent = captions.map((caption) => ({ ...caption, kind: "caption" }));
  if (draft) recent.push({ ...draft, kind: "draft" });
  if (!recent.length) return paragraphs;
  const isEarlier = ({ start }) => start < recent[0].start - 0.001;
  const result = paragraphs.filter(isEarlier);
  if (result.length) result.push({ ...result.at(-1), words: result.pop().words.filter(isEarlier) });
  for (const item of recent) {
    const last = result.at(-1);
    if (last?.speaker === item.speaker && item.start - last.words.at(-1)?.end <= PAUSE_S) last.words.push(item);
    else result.push({ start: item.start, speaker: item.speaker, words: [item] });
  }
  return result;
}

// Gives the part of the box between the header and the toolbar, or the whole box if hardly any of it is there.
function visiblePart() {
  const [whole, header, toolbar] = [box, document.querySelector("header"), element("toolbar")].map((node) =>
    node.getBoundingClientRect(),
  );
  const [top, bottom] = [Math.max(whole.top, header.bottom), Math.min(whole.bottom, toolbar.top)];
  return bottom - top < LEAST_VISIBLE_PX ? whole : { top, bottom };
}

function isInSight(node) {
  const [inner, outer] = [node.getBoundingClientRect(), visiblePart()];
  return inner.top >= outer.top && inner.bottom <= outer.bottom;
}

// Only the box is scrolled, so that the timeline stays where the user has it.
function scrollTo(node) {
  const { top, bottom } = visiblePart();
  box.scrollTop += node.getBoundingClientRect().top - top - (bottom - top) / 4;
}
