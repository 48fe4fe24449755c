// Files into the page and out of it.

import { element } from "./dom.js";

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
  element("choose").onclick = () => chooseFile((file) => onFiles([file]));
}

export function chooseFile(onFile) {
  element("file").onchange = ({ target }) => {
    if (target.files.length) onFile(target.files[0]);
    target.value = "";
  };
  element("file").click();
}

export function saveFile(blob, name) {
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
