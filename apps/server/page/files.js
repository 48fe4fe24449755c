// Files into the page and out of it.

import { element } from "./dom.js";
import { Meeting } from "./meeting.js";
import { notify } from "./notices.js";
import * as server from "./server.js";

// Calls `onFiles` with what the user drops or chooses.
export function acceptFiles(onFiles) {
  const mark = (dragging) => document.body.classList.toggle("dragging", dragging);
  const withFiles = (act) => (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    act(event);
  };
  addEventListener(
    "dragover",
    withFiles(() => mark(true)),
  );
  addEventListener("dragleave", () => mark(false));
  addEventListener(
    "drop",
    withFiles(({ dataTransfer }) => {
      mark(false);
      onFiles([...dataTransfer.files]);
    }),
  );
  element("choose").onclick = () => element("file").click();
  element("file").onchange = ({ target }) => {
    if (target.files.length) onFiles([...target.files]);
    target.value = "";
  };
}

// The meeting of a recording or of a meeting file. The server checks either.
export async function open(given, query, signal) {
  await given
    .slice(0, 1)
    .arrayBuffer()
    .catch(() => {
      throw new Error("It cannot be read. Give a file, not a folder.");
    });
  await server.streams(); // a refusal should not wait for the whole upload
  const { file, warnings } = /\.json$/i.test(given.name)
    ? { file: JSON.parse(await (await server.convert(given, "json", "")).text()) }
    : await server.diarize(given, query, signal);
  if (warnings) notify(`The server read ${given.name} with warnings: ${warnings.replaceAll("_", " ")}.`);
  return Meeting.fromFile(file, { title: given.name.replace(/(?<=.)\.\w+$/, ""), run: `file-${Date.now()}` });
}

// The page writes the meeting file itself, so that one needs no server.
export async function download(meeting) {
  const { value: format, dataset } = element("format").selectedOptions[0];
  const file = new Blob([JSON.stringify(meeting.toFile())], { type: "application/json" });
  const result =
    format === "json"
      ? file
      : await server.convert(file, format, meeting.title.slice(0, 100)).catch((error) => {
          if (error.message === server.UNREACHABLE)
            error.message = 'The server cannot be reached. Choose "Meeting file", which needs none.';
          throw error;
        });
  const href = URL.createObjectURL(result);
  Object.assign(document.createElement("a"), {
    href,
    download: `${meeting.title}.${dataset.suffix ?? format}`,
  }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
