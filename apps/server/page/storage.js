// What outlasts a reload: the token and the last results. It belongs to this tab, and goes when the tab is closed.

import { Meeting } from "./meeting.js";

export const MOST_RESULTS = 5;

// A browser may be set to refuse storage, and gives a page about 5 MB.
export function store(key, value) {
  try {
    sessionStorage.setItem(`streamseg.${key}`, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}

export function stored(key) {
  try {
    return JSON.parse(sessionStorage.getItem(`streamseg.${key}`));
  } catch {
    return null;
  }
}

// As many as fit, from the first on. Gives whether all did.
export function storeResults(meetings) {
  const records = meetings.map((meeting) => {
    const { title, stream, run, began, gaps, state } = meeting;
    return { about: { title, stream, run, began }, gaps, ended: state.ended, file: meeting.toFile() };
  });
  while (!store("results", records) && records.length) records.pop();
  return records.length === meetings.length;
}

export function storedResults() {
  return (stored("results") ?? []).map(({ about, gaps, ended, file }) => {
    const meeting = Object.assign(Meeting.fromFile(file, about), { gaps });
    meeting.state.ended = ended;
    return meeting;
  });
}
