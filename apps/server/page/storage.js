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

// Those that fit, the earlier in the list first. Gives whether all did.
export function storeResults(meetings) {
  const records = meetings.map((meeting) => {
    const { title, stream, run, began, gaps, state } = meeting;
    return { about: { title, stream, run, began }, gaps, ended: state.ended, file: meeting.toFile() };
  });
  if (store("results", records)) return true;
  const fitting = [];
  store("results", fitting);
  for (const record of records) if (store("results", [...fitting, record])) fitting.push(record);
  return false;
}

export function storedResults() {
  return (stored("results") ?? []).map(({ about, gaps, ended, file }) => {
    const meeting = Object.assign(Meeting.fromFile(file, about), { gaps });
    meeting.state.ended = ended;
    return meeting;
  });
}
