// The lists of running streams, meetings and known voices.

import { clock, counted, dateAndTime, element, fromTemplate, keepChildren, setHidden, setNote, setText } from "./dom.js";
import { titleOf } from "./meeting.js";

const MOST_STREAMS = 100;

export function drawStreams({ streams, problem }, viewer, { onOpen, onShare }) {
  const sorted = streams.toSorted((a, b) => a.stream.localeCompare(b.stream));
  const items = sorted.slice(0, MOST_STREAMS).map(({ stream, run, at, talk_time, outage }) => {
    const isOwn = run === viewer.listening?.meeting?.id;
    const speakers = counted(Object.keys(talk_time).length, "speaker");
    return {
      key: stream,
      title: stream,
      detail: [clock(at), speakers, outage && "no audio", isOwn && "this page"].filter(Boolean).join(" · "),
      isShown: run === viewer.meeting?.id,
      open: () => onOpen(run, stream),
      other: ["Share", () => onShare(stream)],
    };
  });
  const more = streams.length - items.length;
  const note = more ? `And ${more} more. Open /?stream=NAME to watch one.` : items.length ? "" : "None is running.";
  drawList("streams", items, problem?.message ?? note);
}

export function drawMeetings({ meetings, meetingsProblem, isSearching, hasOlder }, viewer, { onOpen }) {
  const items = meetings.map((summary) => ({
    key: summary.id,
    title: titleOf(summary),
    detail: [
      `${dateAndTime(summary.started)} · ${summary.running ? "running" : clock(summary.duration)}`,
      summary.speakers.join(", "),
    ].join("\n"),
    isShown: summary.id === viewer.meeting?.id,
    open: () => onOpen(summary.id),
  }));
  const none = isSearching ? "No meeting has these words." : "None yet.";
  drawList("meetings", items, meetingsProblem || (items.length ? "" : none));
  setHidden(element("older"), !hasOlder);
}

export function drawVoices({ voices, voicesProblem }, { onRename, onForget }) {
  const items = voices.map(({ name, seconds, enrolled }) => ({
    key: name,
    title: name,
    detail: `${Math.round(seconds)} s of speech · ${new Date(enrolled).toLocaleDateString()}`,
    open: () => onRename(name),
    other: ["Forget", () => onForget(name)],
  }));
  drawList("voices", items, voicesProblem || (items.length ? "" : "None yet. Name a speaker, then press Remember."));
}

function drawList(id, items, note) {
  const keys = items.map(({ key }) => key);
  keepChildren(element(id), keys, () => fromTemplate("item")).forEach((node, place) => {
    const { title, detail, isShown = false, open, other: [label, act] = [""] } = items[place];
    node.ariaCurrent = isShown;
    setText(node.querySelector("bdi"), title);
    setText(node.querySelector("small"), detail);
    node.querySelector(".open").onclick = open;
    setNote(node.querySelector(".other"), label);
    Object.assign(node.querySelector(".other"), { ariaLabel: `${label} ${title}`, onclick: act });
  });
  setNote(element(`no-${id}`), note);
}
