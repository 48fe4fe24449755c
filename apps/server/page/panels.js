// The lists of running streams, known voices and results.

import { clock, counted, element, fromTemplate, keepChildren, setHidden, setText } from "./dom.js";

const MOST_STREAMS = 100;

// `feed` is what the page follows now. It cannot watch while its own microphone is `busy`.
export function drawStreams(streams, { feed, busy, problem, onWatch, onLeave }) {
  const sorted = streams.toSorted((a, b) => a.stream.localeCompare(b.stream));
  const items = sorted.slice(0, MOST_STREAMS).map((state) => {
    const here = state.run === feed?.follower.meeting.run;
    const facts = [clock(state.at), counted(Object.keys(state.talk_time).length, "speaker")];
    return {
      key: state.stream,
      title: state.stream,
      detail: [...facts, state.outage && "no audio", here && busy && "this page"].filter(Boolean).join(" · "),
      action: busy ? "" : here ? "Leave" : "Watch",
      act: here ? onLeave : () => onWatch(state),
    };
  });
  const more = streams.length - items.length;
  drawList("streams", items);
  drawNote(
    "no-streams",
    problem || (more ? `And ${more} more. Open /?stream=NAME to watch one.` : items.length ? "" : "None is running."),
  );
}

export function drawVoices(voices, { problem, onForget }) {
  drawList(
    "voices",
    voices.map(({ name, seconds, enrolled }) => ({
      key: name,
      title: name,
      detail: `${Math.round(seconds)} s of speech · ${new Date(enrolled).toLocaleDateString()}`,
      action: "Forget",
      act: () => onForget(name),
    })),
  );
  drawNote(
    "no-voices",
    problem || (voices.length ? "" : "None yet. Name a speaker in a running stream, then press Remember."),
  );
}

export function drawResults(meetings, { onShow, onDownload }) {
  drawList(
    "results",
    meetings.map((meeting) => ({
      key: meeting.run,
      title: meeting.title,
      detail: [
        new Date(meeting.began).toLocaleTimeString([], { timeStyle: "short" }),
        `${clock(meeting.state.at)} long`,
        counted(meeting.speakers().length, "speaker"),
      ].join(" · "),
      action: onShow ? "Show" : "Download",
      act: () => (onShow ?? onDownload)(meeting),
    })),
  );
}

function drawList(id, items) {
  keepChildren(
    element(id),
    items.map(({ key }) => key),
    () => fromTemplate("item"),
  ).forEach((node, place) => {
    const { title, detail, action, act } = items[place];
    const button = node.querySelector("button");
    setText(node.querySelector("bdi"), title);
    setText(node.querySelector("small"), detail);
    setText(button, action);
    setHidden(button, !action);
    Object.assign(button, { ariaLabel: `${action} ${title}`, onclick: act });
  });
}

function drawNote(id, text) {
  setText(element(id), text);
  setHidden(element(id), !text);
}
