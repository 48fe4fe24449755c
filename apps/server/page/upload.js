// Sends a recording or a meeting file to the server, and shows how far the work is.

import { inPlainWords } from "./controls.js";
import { element, setHidden, setText } from "./dom.js";
import { saveFile } from "./files.js";
import { notify, withdraw } from "./notices.js";
import * as server from "./server.js";

const STAGES = {
  sending: "Sending",
  waiting: "Waiting for the server to finish other work",
  diarizing: "Finding the speakers",
  transcribing: "Writing the transcript",
  storing: "Saving",
};
const WARNINGS = {
  truncated: "It is cut short, so its end may be missing.",
  damaged: "It is damaged in places, which were skipped.",
  bad_samples: "Some of its sound is faulty, and was taken as silence.",
  missing_audio: "Some of its sound is missing, which shows as stripes.",
  several_tracks: "It has several sound tracks, and only one was used.",
  drowned: "One of its channels is much louder, so talk on another may have been missed.",
  sound_lost: "Its sound could not be stored in full.",
  speaker_limit: "It may have more people than this server is set up to tell apart.",
};
const NO_RECORDING = "holds no sound that can be read. Give a recording, such as an MP3, a WAV file or a video.";
const NO_MEETING = "is damaged, or is not a meeting file that this server can read. Download or copy it again.";

let underWay = null;

export const isUploading = () => Boolean(underWay);
export const isMeetingFile = (file) => /\.json$/i.test(file.name);

// Gives the id of the new meeting, or null if the user cancelled or there is none to open.
export async function upload(file, query) {
  if (underWay) throw new Error("The page takes one file at a time. Wait for this one, or press Cancel.");
  const { signal } = (underWay = new AbortController());
  withdraw("upload");
  setText(element("upload-name"), file.name);
  drawProgress({ stage: "sending", done: 0 });
  setHidden(element("upload"), false);
  element("upload").scrollIntoView({ block: "nearest" });
  try {
    const id = await send(file, query, signal);
    return signal.aborted ? null : id;
  } catch (error) {
    if (signal.aborted) return null;
    throw explained(error, file);
  } finally {
    underWay = null;
    setHidden(element("upload"), true);
  }
}

async function send(file, query, signal) {
  const title = file.name.replace(/(?<=.)\.\w+$/, "").slice(0, 200);
  const firstByte = file.slice(0, 1).arrayBuffer();
  await firstByte.catch(() => Promise.reject(new Error(`${file.name} cannot be read. Give a file, not a folder.`)));
  await server.streams(); // A refusal should not wait for the whole upload.
  signal.throwIfAborted();
  if (isMeetingFile(file)) return (await server.addMeeting(file, { title })).id;
  const { id, warnings, meeting } = await server.diarize(file, { ...query, title }, drawProgress, signal);
  const remarks = warnings.flatMap((code) => WARNINGS[code] ?? []);
  if (!id) {
    const offer = ["Download it", () => saveFile(new Blob([JSON.stringify(meeting)]), `${title}.json`)];
    notify("upload", `The meeting of ${file.name} is ready, but the server has no room to store it.`, { offer });
  } else if (remarks.length) {
    notify("upload", `${file.name} was read. ${remarks.join(" ")}`);
  }
  return id;
}

// The server's words about a bad file are a decoder's, so they are shown only on request.
function explained(error, file) {
  const isBad = isMeetingFile(file) ? [400, 415].includes(error.status) : error.status === 415;
  if (!isBad) return Object.assign(error, { message: inPlainWords(error.message) });
  const message = `${file.name} ${isMeetingFile(file) ? NO_MEETING : NO_RECORDING}`;
  return Object.assign(new Error(message), { details: error.message });
}

function drawProgress({ stage, done }) {
  if (!STAGES[stage]) return;
  const hasShare = typeof done === "number" && stage !== "waiting";
  setText(element("upload-stage"), STAGES[stage] + (hasShare ? `: ${Math.floor(100 * done)}%` : ""));
  if (hasShare) element("upload-done").value = done;
  else element("upload-done").removeAttribute("value");
}

element("cancel").onclick = () => underWay.abort();
