// The audience's page: one stream's captions in large type. Its key opens a socket at the page's own address.

import { colourOf } from "./colours.js";
import { element, fromTemplate, setNote } from "./dom.js";

const REFUSED = 1008;
const RETRY_MS = 1000;
const PING_MS = 15_000;
const MOST_CAPTIONS = 40;
const SILENT_MS = 8000;

const box = element("captions");
let silence = null;

function connect() {
  const socket = new WebSocket(location.href.split("#")[0].replace("http", "ws"));
  // A connection that has died without a word is noticed only when something is sent on it.
  const pings = setInterval(() => socket.readyState === WebSocket.OPEN && socket.send(""), PING_MS);
  socket.onopen = () => setNote(element("status"), box.firstChild ? "" : "Captions appear here when someone speaks.");
  socket.onmessage = ({ data }) => show(JSON.parse(data));
  socket.onclose = ({ code }) => {
    clearInterval(pings);
    if (code === REFUSED) {
      box.replaceChildren();
      setNote(element("status"), "This link no longer works. Ask for a new one.");
    } else {
      box.querySelector(".draft")?.remove();
      setNote(element("status"), "The connection is lost. This page keeps trying.");
      setTimeout(connect, RETRY_MS);
    }
  };
}

// The newest draft stands after the captions. A name is shown only where the speaker changes.
function show({ type, run, speaker, name, text }) {
  const draft = box.querySelector(".draft");
  draft?.remove();
  if (!text) return;
  const line = fromTemplate("caption");
  const [who, said] = line.children;
  line.dataset.speaker = `${run} ${speaker} ${name}`;
  line.classList.toggle("continued", line.dataset.speaker === box.lastChild?.dataset.speaker);
  if (type === "caption_draft") Object.assign(line, { ariaHidden: true }).classList.add("draft");
  if (speaker) line.style.setProperty("--speaker", colourOf(speaker));
  who.textContent = name ?? speaker ?? "Unknown";
  said.textContent = text;
  box.append(line);
  if (draft && type === "caption") box.append(draft);
  if (box.childElementCount > MOST_CAPTIONS) box.firstChild.remove();
  setNote(element("status"), "");
  box.classList.remove("silent");
  clearTimeout(silence);
  silence = setTimeout(() => box.classList.add("silent"), SILENT_MS);
}

// A projector or a phone should not go dark in mid-talk. A browser may refuse, and drops the lock with a hidden tab.
function stayAwake() {
  if (!document.hidden) navigator.wakeLock?.request().catch(() => {});
}

const isTransparent = new URLSearchParams(location.search).get("transparent") === "1";
document.documentElement.classList.toggle("transparent", isTransparent);
document.addEventListener("visibilitychange", stayAwake);
stayAwake();
connect();
