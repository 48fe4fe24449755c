// The Start button, its options, the token and the address bar.
// Nothing is ever `disabled`, as a control that is would lose the keyboard's focus.

import { element, setHidden, setText } from "./dom.js";
import { token } from "./server.js";
import { store, stored } from "./storage.js";

const METER_DB = 60;

// Gives the stream that the address names, if any. The token moves from there to the tab's storage.
export function setUpControls({ onStart, onToken }) {
  // `#token=...` never reaches a server's log. A plus in it is itself, as in base64.
  const readAddress = () => {
    const given = new URLSearchParams(`${location.search.slice(1)}&${location.hash.slice(1)}`.replaceAll("+", "%2B"));
    element("token").value = given.get("token") ?? stored("token") ?? "";
    store("token", token());
    if (given.has("token")) setAddress(given.get("stream"));
    return given.get("stream");
  };
  const stream = readAddress();
  const submitted = (act) => (submit) => {
    submit.preventDefault();
    act();
  };
  const lock = (event) => element("controls").classList.contains("locked") && event.preventDefault();
  element("stream").value = stream || `browser-${Math.random().toString(36).slice(2, 6)}`;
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
  return stream;
}

export function setAddress(stream) {
  history.replaceState(null, "", location.pathname + (stream ? `?${new URLSearchParams({ stream })}` : ""));
}

export function options(transcribes) {
  const query = { speakers: element("speakers").value, revise: Number(element("revise").checked) };
  if (transcribes && element("captions").checked) query.captions = 1;
  return { stream: element("stream").value, tab: element("tab").checked, query };
}

// `action` is what the button does if it does not start. `level` is the input's peak, or null without a microphone.
export function drawControls({ status: [state, text], action, waiting, level, transcribes }) {
  setText(element("status"), text);
  element("status").dataset.state = state;
  setText(element("start"), action ?? "Start microphone");
  element("start").classList.toggle("stop", Boolean(action));
  element("start").ariaDisabled = waiting;
  element("start").formNoValidate = Boolean(action);
  element("controls").classList.toggle("locked", Boolean(action));
  element("stream").readOnly = element("speakers").readOnly = Boolean(action);
  setHidden(element("captions-field"), !transcribes);
  setHidden(element("input"), level === null);
  element("level").style.width = `${Math.max(0, 100 + (2000 * Math.log10(level ?? 0)) / METER_DB)}%`;
}
