// Joins the parts of the page. The server holds the meetings: the page shows them, and sends it the user's edits.

import { meetingActions, shareCaptions } from "./actions.js";
import { Board } from "./board.js";
import { drawControls, options, setUpControls, streamName } from "./controls.js";
import { Directory } from "./directory.js";
import { commitTyping, element } from "./dom.js";
import { Edits } from "./edits.js";
import { acceptFiles } from "./files.js";
import { Listening } from "./listening.js";
import { attempt, notify, tellOfFailure, withdraw } from "./notices.js";
import { drawMeetings, drawStreams, drawVoices } from "./panels.js";
import { Player } from "./player.js";
import { migrateResults } from "./storage.js";
import { isMeetingFile, isUploading, upload } from "./upload.js";
import { Viewer } from "./viewer.js";
import { voiceActions } from "./voices.js";

const POLL_MS = 3000;
const SEARCH_PAUSE_MS = 200;
const REDRAW_MS = matchMedia("(prefers-reduced-motion: reduce)").matches ? 250 : 40;

const directory = new Directory();
const viewer = new Viewer(draw);
const player = new Player(draw);
const edits = new Edits(onEdit);
const voices = voiceActions({ player, directory, refresh });
const actions = meetingActions({ edits, player, viewer, directory, voices, refresh });
const board = new Board({ actions, edits, player, onChange: drawMeeting, onWork: () => viewer.stay() });
let address = setUpControls({ onStart, onToken }); // It is opened as soon as the server answers.
let refused = null; // This action is tried again once there is a token.
let searching = null;

function onStart() {
  if (viewer.listening) viewer.listening.stop();
  else attemptWithToken(start);
  draw();
}

async function start() {
  withdraw("refused", "microphone", "tab", "run", "end");
  const wishes = { stream: streamName(), tab: element("tab").checked, query: options(directory.transcribes) };
  const onBegin = (meeting) => {
    viewer.show(meeting, wishes.stream);
    refresh();
  };
  const listening = (viewer.listening = new Listening(wishes, { onBegin, onChange: draw }));
  player.pause();
  await listening.start().catch((error) => {
    listening.stop();
    throw error;
  });
}

async function openFiles([file, ...others]) {
  if (others.length) throw new Error("The page takes one file at a time. Drop them one after another.");
  const id = await upload(file, isMeetingFile(file) ? {} : options(directory.transcribes));
  if (!id) return;
  if (!isMeetingFile(file)) player.addRecording(id, file);
  await Promise.all([viewer.open(id), refresh()]);
}

function attemptWithToken(action) {
  return attempt(() =>
    action().catch((error) => {
      if (error.status === 401) [refused, element("token-field").hidden] = [action, false];
      throw error;
    }),
  );
}

function onToken() {
  const action = refused;
  refused = null;
  withdraw("token");
  refresh();
  if (action && !viewer.listening) attemptWithToken(action);
}

function onEdit(view) {
  if (view && view.summary.id === viewer.meeting?.id) viewer.meeting.take(view);
  else draw();
  if (view) refresh();
}

async function refresh() {
  if (!(await directory.refresh())) return;
  const { problem, streams, meetings } = directory;
  if (problem?.status === 401) {
    notify("token", problem.message);
    element("token-field").hidden = false;
  }
  draw();
  if (problem) return;
  viewer.meeting?.compareWith(meetings.find(({ id }) => id === viewer.meeting.id));
  if (address) await tellOfFailure(openAddress);
  else await viewer.followRuns(streams).catch(() => {}); // The next poll tries again.
}

async function openAddress() {
  const [meeting, stream] = [address.get("meeting"), address.get("stream")];
  address = null;
  const migrated = await migrateResults();
  if (migrated) refresh();
  if (viewer.listening || viewer.meeting) return;
  if (stream) await viewer.openStream(stream, directory.streams);
  if (!viewer.meeting && (meeting ?? migrated)) await viewer.open(meeting ?? migrated, stream);
}

function draw() {
  drawMeeting();
  const onOpen = (id, stream) => attempt(() => viewer.open(id, stream).then(() => scrollTo(0, 0)));
  drawStreams(directory, viewer, { onOpen, onShare: (stream) => attempt(() => shareCaptions(stream)) });
  drawMeetings(directory, viewer, { onOpen });
  drawVoices(directory, {
    onRename: (name) => attempt(() => voices.rename(name)),
    onForget: (name) => attempt(() => voices.forget(name)),
  });
}

function drawMeeting() {
  viewer.update();
  const status = (viewer.listening ?? viewer.feed)?.status ?? ["stopped", "Not listening"];
  drawControls(status, viewer.listening, directory.transcribes);
  board.draw(viewer, directory);
}

// Hours of turns take long to draw, so they are drawn less often.
function animate() {
  const began = performance.now();
  if (viewer.listening || viewer.feed || viewer.isWaiting || player.isPlaying) drawMeeting();
  const restMs = Math.min(1000, 10 * (performance.now() - began));
  setTimeout(() => requestAnimationFrame(animate), Math.max(REDRAW_MS, restMs));
}

// A refused page waits for a token, as the server logs each refusal.
async function poll() {
  if (!document.hidden && ![401, 403].includes(directory.problem?.status)) await refresh();
  setTimeout(poll, POLL_MS);
}

acceptFiles((files) => attemptWithToken(() => openFiles(files)));
element("share").onclick = () => attempt(() => shareCaptions(streamName()));
element("older").onclick = () => {
  directory.listOlder();
  refresh();
};
element("search").oninput = ({ target }) => {
  directory.search(target.value);
  clearTimeout(searching);
  searching = setTimeout(refresh, SEARCH_PAUSE_MS);
};
addEventListener("resize", drawMeeting);
addEventListener("beforeunload", (event) => (edits.isWaiting || isUploading()) && event.preventDefault());
addEventListener("pagehide", () => {
  commitTyping();
  viewer.listening?.stop();
});
animate();
draw();
poll();
