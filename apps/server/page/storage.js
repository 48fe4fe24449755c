// The tab's own storage, which outlasts a reload. It holds the token, and edits that the server has not answered.

import { saveFile } from "./files.js";
import { setCondition } from "./notices.js";
import * as server from "./server.js";

// A browser may be set to refuse storage. The page then works all the same, until it is reloaded.
export function store(key, value) {
  try {
    sessionStorage.setItem(`streamseg.${key}`, JSON.stringify(value));
  } catch {}
}

export function stored(key) {
  try {
    return JSON.parse(sessionStorage.getItem(`streamseg.${key}`));
  } catch {
    return null;
  }
}

export function randomId() {
  return [...crypto.getRandomValues(new Uint32Array(3))].map((number) => number.toString(36)).join("");
}

// The first release of the page kept its results in the tab. Each moves to the archive, and leaves the tab only once
// it is there. Gives the id of the result that was on the screen, if it has moved.
export async function migrateResults() {
  const results = (stored("results") ?? []).map((result) => ({ id: randomId(), ...result }));
  if (!results.length) return null;
  store("results", results); // With its id, a result that is sent twice is stored once.
  const fileOf = ({ file, gaps }) => new Blob([JSON.stringify({ ...file, gaps })]);
  const left = [];
  let problem = "";
  for (const result of results) {
    const { title, began } = result.about;
    const query = { id: result.id, title: title.slice(0, 200), started: new Date(began).toISOString() };
    await server.addMeeting(fileOf(result), query).catch((error) => {
      left.push(result);
      problem = `The results that this tab holds could not be moved to the server. ${error.message}`;
    });
  }
  store("results", left);
  const download = () => left.forEach((result) => saveFile(fileOf(result), `${result.about.title}.json`));
  setCondition("migration", problem, { offer: ["Download them", download] });
  return left.includes(results[0]) ? null : results[0].id;
}
