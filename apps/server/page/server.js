// The server's routes. Addresses are relative, so that the page also works under a proxy's prefix.

import { element } from "./dom.js";

export const UNREACHABLE = "The server cannot be reached. Check that it runs, then try again.";
const ANSWER_WAIT_MS = 10_000;

// `status` is that of HTTP, or 0 where no answer came.
export class ServerError extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

export const token = () => element("token").value.trim();

export const health = () => json("healthz");
export const streams = () => json("v1/streams");
export const voices = () => json("v1/voices");
export const forget = (name) => request(`v1/voices/${encodeURIComponent(name)}`, { method: "DELETE" });

// A running or lately ended stream's meeting file, with the id of its run.
export async function meetingOf(stream) {
  const { headers, body } = await request(`v1/streams/${encodeURIComponent(stream)}/meeting`, { waitMs: 60_000 });
  return { run: headers.get("Streamseg-Run"), file: JSON.parse(await body.text()) };
}

export async function diarize(recording, query, signal) {
  const { headers, body } = await request("v1/diarize", { query, method: "POST", body: recording, signal });
  return { warnings: headers.get("Streamseg-Warnings"), file: JSON.parse(await body.text()) };
}

export async function convert(file, format, title) {
  return (await request("v1/export", { query: { format, title }, method: "POST", body: file, waitMs: 120_000 })).body;
}

// A browser cannot give a WebSocket headers, so here the token goes in the query.
export function socketUrl(path, query) {
  const url = urlOf(path, { ...query, ...(token() && { token: token() }) });
  url.protocol = url.protocol.replace("http", "ws");
  return url;
}

function urlOf(path, query) {
  return Object.assign(new URL(path, location.href), { search: new URLSearchParams(query) });
}

async function json(path) {
  return JSON.parse(await (await request(path)).body.text());
}

async function request(
  path,
  { query, method, body, waitMs = ANSWER_WAIT_MS, signal = AbortSignal.timeout(waitMs) } = {},
) {
  const offered = String.fromCharCode(...new TextEncoder().encode(token())); // a header holds bytes
  let response, answer;
  try {
    const headers = offered ? { Authorization: `Bearer ${offered}` } : {};
    response = await fetch(urlOf(path, query), { method, body, signal, headers });
    answer = await response.blob();
  } catch {
    throw new ServerError(UNREACHABLE);
  }
  if (response.ok) return { headers: response.headers, body: answer };
  if (response.status === 401) {
    const message = offered
      ? "Refused: that is not this server's token. Enter it again."
      : "This server needs its token. Enter it below.";
    throw new ServerError(message, 401);
  }
  const reason = await answer
    .text()
    .then((text) => JSON.parse(text).error)
    .catch(() => null);
  const unexplained = response.status > 501 ? UNREACHABLE : `The server answered with the status ${response.status}.`;
  throw new ServerError(reason ?? unexplained, response.status);
}
