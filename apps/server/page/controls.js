// The Start button, its options and the token.
// Nothing is ever `disabled`, as a control that is would lose the keyboard's focus.

import { element, setHidden, setText } from "./dom.js";
import { token } from "./server.js";
import { store, stored } from "./storage.js";

const METER_DB = 60;

// Gives the values in the page's address.
export function setUpControls({ onStart, onToken }) {
  const address = readAddress();
  const submitted = (act) => (submit) => {
    submit.preventDefault();
    act();
  };
  const lock = (event) => element("controls").classList.contains("locked") && event.preventDefault();
  element("stream").value = address.get("stream") || `browser-${Math.random().toString(36).slice(2, 6)}`;
  element("tab").parentElement.hidden = !navigator.mediaDevices?.getDisplayMedia;
  element("token").oninput = () => store("token", token());
  element("token-field").onsubmit = submitted(onToken);
  element("controls").onsubmit = submitted(onStart);
  element("controls").addEventListener("click", lock);
  element("controls").addEventListener("keydown", (event) => event.key === "Enter" && lock(event));
  addEventListener("hashchange", () => {
    readAddress();
    onToken();
  });
  return address;
}

// The token moves from the address to the tab's storage. `#token=...` never reaches a server's log, and a plus in it
// is itself, as in base64.
function readAddress() {
  const given = new URLSearchParams(`${location.search.slice(1)}&${location.hash.slice(1)}`.replaceAll("+", "%2B"));
  element("token").value = given.get("token") ?? stored("token") ?? "";
  store("token", token());
  given.delete("token");
  history.replaceState(null, "", location.pathname + (String(given) && `?${given}`));
  return given;
}

export function streamName() {
  if (element("stream").validity.valid) return element("stream").value;
  throw new Error("Give the stream a name of the letters A to Z, digits, _ and -, without spaces.");
}

// Gives the query that a stream and an upload share.
export function options(transcribes) {
  const { validity, valueAsNumber, max } = element("speakers");
  if (!validity.valid) throw new Error(`People must be a whole number from 1 to ${max}. Leave it empty if unsure.`);
  const query = { keep: 1, speakers: valueAsNumber || "", revise: Number(element("revise").checked) };
  if (transcribes && element("captions").checked) query.captions = 1;
  if (element("record").checked) query.record = 1;
  return query;
}

// The server refuses a number of people in the terms of its settings, which the page does not show.
export function inPlainWords(refusal) {
  return refusal.startsWith("speakers is") ? "This server is set up for fewer people. Lower People, or empty it." : refusal;
}

// `listening` is the page's own microphone, if that is on. `status` is a state and its text.
export function drawControls([state, text], listening, transcribes) {
  setText(element("status"), text);
  element("status").dataset.state = state;
  setText(element("start"), listening ? "Stop" : "Start microphone");
  element("start").classList.toggle("stop", Boolean(listening));
  element("start").ariaDisabled = Boolean(listening?.stopping);
  element("controls").classList.toggle("locked", Boolean(listening));
  element("stream").readOnly = element("speakers").readOnly = Boolean(listening);
  setHidden(element("captions-field"), !transcribes);
  setHidden(element("input"), !listening || listening.stopping);
  element("level").style.width = `${Math.max(0, 100 + (2000 * Math.log10(listening?.level ?? 0)) / METER_DB)}%`;
}
