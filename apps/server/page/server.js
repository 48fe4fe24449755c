// The server's routes. Addresses are relative, so that the page also works under a proxy's prefix.

import { element } from "./dom.js";

export const UNREACHABLE = "The server cannot be reached. Check that it runs, then try again.";
const ANSWER_WAIT_MS = 10_000;
const MEETING_WAIT_MS = 120_000;

// `status` is that of HTTP, or 0 where no answer came. `cause` is the server's word for a refusal.
export class ServerError extends Error {
  constructor(message, status = 0, cause = null, reply = {}) {
    super(message, { cause });
    Object.assign(this, { status, reply });
    this.topic = message === UNREACHABLE ? "unreachable" : { token: "token", store: "store" }[cause];
  }

  // Whether the same request may succeed later.
  get isTemporary() {
    return [0, 401, 502, 503, 504].includes(this.status);
  }
}

export const token = () => element("token").value.trim();

export const health = () => json("healthz");
export const streams = () => json("v1/streams");
export const audienceKey = async (stream) => (await json(`v1/streams/${stream}/link`)).key;
export const withdrawAudienceKey = (stream) => request(`v1/streams/${stream}/link`, { method: "DELETE" });

// A voice's name goes in the query, because a browser would resolve a name such as ".." in the path.
export const voices = () => json("v1/voices");
export const forgetVoice = (name) => request("v1/voices", { method: "DELETE", query: { name } });
export const renameVoice = (name, to) =>
  request("v1/voices", { method: "PATCH", query: { name }, body: JSON.stringify({ name: to }) });

const pathOf = (id) => `v1/meetings/${encodeURIComponent(id)}`;
export const meetings = async (query) => (await json("v1/meetings", { query })).meetings;
export const meeting = (id) => json(pathOf(id), { query: { view: 1 }, waitMs: MEETING_WAIT_MS });
export const addMeeting = (body, query) => json("v1/meetings", { method: "POST", query, body, waitMs: MEETING_WAIT_MS });
export const deleteMeeting = (id) => request(pathOf(id), { method: "DELETE" });
export const audioUrl = (id) => urlWithToken(`${pathOf(id)}/audio`).href;

export async function download(id, format) {
  return (await request(pathOf(id), { query: { format }, waitMs: MEETING_WAIT_MS })).body;
}

// Gives the meeting as it is afterwards. With `keepalive`, the request outlives a tab that is being closed.
export async function editMeeting(id, change) {
  const options = { method: "PATCH", query: { view: 1 }, body: JSON.stringify(change), waitMs: MEETING_WAIT_MS };
  const { headers, body } = await request(pathOf(id), { ...options, keepalive: options.body.length < 10_000 });
  return { view: JSON.parse(await body.text()), canUndo: headers.has("Streamseg-Edit") };
}

// `recording` is needed only if the meeting has ended and the server lacks its sound.
export function remember(id, query, recording) {
  const waitMs = recording ? 20 * 60_000 : MEETING_WAIT_MS;
  return request(`${pathOf(id)}/remember`, { method: "POST", query, body: recording, waitMs });
}

// Calls `onProgress` with each stage and its share done, and gives the server's last report.
// It uses XMLHttpRequest, because `fetch` does not tell how much of a body has been sent.
export function diarize(recording, query, onProgress, signal) {
  const upload = new XMLHttpRequest();
  const lastReport = () => JSON.parse(upload.responseText.split("\n").at(-2) ?? "null");
  upload.open("POST", urlOf("v1/diarize", { ...query, progress: 1 }));
  for (const header of Object.entries(authorization())) upload.setRequestHeader(...header);
  upload.upload.onprogress = ({ loaded, total }) => onProgress({ stage: "sending", done: loaded / total });
  upload.onprogress = () => upload.status === 200 && lastReport() && onProgress(lastReport());
  signal.onabort = () => upload.abort();
  return new Promise((resolve, reject) => {
    upload.onloadend = () => {
      const report = upload.status === 200 ? lastReport() : null;
      if (report?.stage === "done") resolve(report);
      else if (report?.stage === "failed") reject(new ServerError(report.error, report.status, report.cause));
      else if (upload.status > 200) reject(refusal(upload.status, null, upload.responseText));
      else reject(new ServerError(UNREACHABLE));
    };
    upload.send(recording);
  });
}

export function socketUrl(path, query) {
  const url = urlWithToken(path, query);
  url.protocol = url.protocol.replace("http", "ws");
  return url;
}

// A browser cannot give headers to a WebSocket or an audio element, so their token goes in the query.
const urlWithToken = (path, query) => urlOf(path, { ...query, ...(token() && { token: token() }) });

export function urlOf(path, query) {
  return Object.assign(new URL(path, location.href), { search: new URLSearchParams(query) });
}

// A header holds bytes, so the token is encoded as UTF-8.
function authorization() {
  return token() ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(token()))}` } : {};
}

async function json(path, options) {
  return JSON.parse(await (await request(path, options)).body.text());
}

async function request(path, { query, waitMs = ANSWER_WAIT_MS, ...options } = {}) {
  let response, body;
  try {
    const signal = AbortSignal.timeout(waitMs);
    response = await fetch(urlOf(path, query), { ...options, signal, headers: authorization() });
    body = await response.blob();
  } catch {
    throw new ServerError(UNREACHABLE);
  }
  if (response.ok) return { headers: response.headers, body };
  throw refusal(response.status, response.headers.get("Streamseg-Cause"), await body.text());
}

function refusal(status, cause, text) {
  if (status === 401) {
    const wrong = "Refused: that is not this server's token. Enter it again.";
    return new ServerError(token() ? wrong : "This server needs its token. Enter it below.", status, "token");
  }
  try {
    const reply = JSON.parse(text);
    if (reply.error) return new ServerError(reply.error, status, cause, reply);
  } catch {
    // The answer is a proxy's, or it tells of a fault that the server did not foresee.
  }
  const unexplained = "The server could not do that, and gave no reason. Try again, or tell whoever runs it.";
  return new ServerError(status > 501 ? UNREACHABLE : unexplained, status);
}
