// Joins the parts: what the page shows, where that comes from, and what each action does.

import { Board } from "./board.js";
import { drawControls, options, setAddress, setUpControls } from "./controls.js";
import { Directory } from "./directory.js";
import { element } from "./dom.js";
import * as files from "./files.js";
import { Listening } from "./listening.js";
import { Meeting } from "./meeting.js";
import { ask, notify, withdraw } from "./notices.js";
import { drawResults, drawStreams, drawVoices } from "./panels.js";
import * as server from "./server.js";
import { MOST_RESULTS, storeResults, storedResults } from "./storage.js";
import { Watching } from "./watching.js";

const REFRESH_MS = 3000;
const REDRAW_MS = matchMedia("(prefers-reduced-motion: reduce)").matches ? 250 : 40;

const board = new Board(edit);
const directory = new Directory();
const page = { onBegin, onChange, onRemembered };
let [shown = new Meeting({}), ...earlier] = storedResults();
let listening = null;
let feed = null; // the Listening or Watching that keeps `shown` up to date
let upload = null;
let refused = null; // the action to try again once there is a token
let wanted = setUpControls({ onStart, onToken }); // the stream to watch whenever a new run of it appears
let followed = null; // the last run that the page has fed or watched
let allKept = true; // whether the results fit in the browser's storage

// The user's actions.

function onStart() {
  if (upload) upload.abort();
  else if (listening) listening.stop();
  else attempt(start);
  draw();
}

async function start() {
  notify("");
  const attempted = (listening = new Listening(options(directory.transcribes), page));
  await attempted.start().catch((error) => {
    attempted.stop();
    throw error;
  });
}

function watch(state) {
  feed?.stop();
  withdraw("end");
  onBegin(new Watching(state, page));
}

function leave() {
  want(null);
  feed?.stop();
}

async function openFiles([file, ...others]) {
  if (others.length) throw new Error("The page takes one file at a time. For a folder, use `streamseg diarize`.");
  if (listening || upload) throw new Error(`Press ${upload ? "Cancel" : "Stop"} first, then give the file again.`);
  notify("");
  const { signal } = (upload = Object.assign(new AbortController(), { name: file.name }));
  draw();
  try {
    const meeting = await files.open(file, options(directory.transcribes).query, signal);
    if (!signal.aborted) showResult(meeting);
  } catch (error) {
    if (error.status !== 401) error.message = `${file.name}: ${error.message}`;
    if (!signal.aborted) throw error;
  } finally {
    upload = null;
  }
}

function edit(meeting, message) {
  if (meeting !== feed?.follower.meeting || feed.stopping) {
    meeting.edit(message);
    queueMicrotask(onChange); // a name is also committed when a drawing takes its lane away
  } else if (!feed.follower.edits.add(message)) {
    notify("Too many changes wait for the server. Try again when it answers.");
  }
}

async function download(meeting) {
  if (meeting === shown && feed?.flowing) await feed.follower.catchUp();
  await files.download(meeting);
}

async function forget(name) {
  if (!(await ask(`Delete the voiceprint of ${name} from the server?`, [["forget", "Forget"]]))) return;
  await server.forget(name);
  await refresh();
}

function onToken() {
  const action = refused;
  refused = null;
  withdraw("token");
  refresh().then(() => action ?? recall());
  if (action && !listening) attempt(action);
}

async function attempt(action) {
  try {
    await action();
  } catch (error) {
    if (error.status === 401) refused = action;
    report(error);
  }
  draw();
}

function report({ message, status }) {
  notify(message, { topic: status === 401 ? "token" : "" });
  if (status === 401) element("token-field").hidden = false;
}

// What is shown.

function onBegin(source) {
  if (feed !== source) feed?.stop();
  feed = source;
  followed = source.follower.meeting.run;
  element("whole").checked = source !== listening;
  want(source.stream);
  show(source.follower.meeting);
  refresh();
}

function onChange() {
  if (listening?.over) listening = null;
  if (feed?.over) feed = null;
  const wasKept = allKept;
  allKept = keep();
  if (wasKept && !allKept) notify("The browser has no room for all results, so a reload may lose some. Download them.");
  draw();
}

function onRemembered(name) {
  notify(`The server remembers the voice of ${name}, and will name it from now on.`, { news: true });
  refresh();
}

function want(stream) {
  wanted = stream;
  setAddress(stream);
}

function showResult(meeting) {
  leave();
  show(meeting);
}

function show(meeting) {
  earlier = [shown, ...earlier]
    .filter((each) => each.run !== meeting.run && each.speakers().length)
    .slice(0, MOST_RESULTS - 1);
  shown = meeting;
  onChange();
}

function keep() {
  return storeResults([shown, ...earlier].filter((each) => each.speakers().length));
}

// Shows the wanted stream if it has lately ended, unless the page has its end already, perhaps with changes.
async function recall() {
  const stream = wanted;
  if (!stream || feed || directory.problem) return;
  const found = await server.meetingOf(stream).catch(() => null);
  const kept = found && [shown, ...earlier].find(({ run }) => run === found.run);
  if (!found || feed || listening || stream !== wanted) return;
  if (kept && !kept.state.ended) kept.takeWhole(found.file);
  if (!kept) notify(`The stream ${stream} has ended.`, { topic: "end", news: true });
  show(kept ?? Meeting.fromFile(found.file, { title: stream, stream, run: found.run }));
}

async function refresh() {
  await directory.refresh();
  if (directory.problem?.status === 401) report(directory.problem);
  else if (!directory.problem) withdraw("token");
  const state = directory.streams.find(({ stream }) => stream === wanted);
  if (state && state.run !== followed && !feed && !listening && !upload) watch(state);
  draw();
}

function draw() {
  const working = upload && ["waiting", `Working on ${upload.name}`];
  const problem = directory.problem?.message;
  drawControls({
    status: working ?? (listening ?? feed)?.status ?? ["stopped", "Not listening"],
    action: upload ? "Cancel" : listening && "Stop",
    waiting: Boolean(listening?.stopping),
    level: listening && !listening.stopping ? listening.level : null,
    transcribes: directory.transcribes,
  });
  board.draw(shown, feed, directory.known);
  drawStreams(directory.streams, { feed, busy: Boolean(listening), problem, onWatch: watch, onLeave: leave });
  drawVoices(directory.voices, {
    problem: problem ?? directory.voicesProblem,
    onForget: (name) => attempt(() => forget(name)),
  });
  drawResults(earlier, {
    onShow: listening ? null : showResult,
    onDownload: (meeting) => attempt(() => download(meeting)),
  });
}

// Hours of turns take long to draw, so they are drawn less often.
function animate() {
  const began = performance.now();
  if (listening || feed) draw();
  const restMs = Math.min(1000, 10 * (performance.now() - began));
  setTimeout(() => requestAnimationFrame(animate), Math.max(REDRAW_MS, restMs));
}

// A refused page waits for a token, as the server logs each refusal.
async function poll() {
  if (!document.hidden && ![401, 403].includes(directory.problem?.status)) await refresh();
  setTimeout(poll, REFRESH_MS);
}

files.acceptFiles((given) => attempt(() => openFiles(given)));
element("save").onsubmit = (submit) => {
  submit.preventDefault();
  attempt(() => download(shown));
};
addEventListener("resize", draw);
addEventListener("beforeunload", (event) => allKept || event.preventDefault());
addEventListener("pagehide", () => {
  listening?.stop();
  keep();
});
animate();
draw();
poll().then(recall);
