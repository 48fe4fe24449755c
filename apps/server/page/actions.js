// What the user can do to a meeting, with the questions that come first.

import { element } from "./dom.js";
import { chooseFile, saveFile } from "./files.js";
import { ask, askForText, attempt, notify, withdraw } from "./notices.js";
import { textOf } from "./review.js";
import * as server from "./server.js";

const SOMEONE_NEW = "+"; // No speaker's id can be this.

// `refresh` asks the server for its lists again.
export function meetingActions({ edits, player, viewer, directory, voices, refresh }) {
  function rename(meeting, speaker, name, before) {
    edits.add(meeting, { op: "rename", speaker, name: name || null });
    withdraw("offer");
    const twin = name && [...meeting.spans.keys()].find((id) => id !== speaker && nameOf(meeting, id) === name);
    if (twin) {
      const offer = ["Merge them", () => merge(meeting, speaker, [twin])];
      notify("offer", `Two speakers are now called ${name}.`, { news: true, offer });
    } else if (name && directory.isKnown(before) && !directory.isKnown(name)) {
      const offer = ["Rename the voice", () => voices.renameTo(before, name)];
      notify("offer", `This meeting now says ${name}, but the known voice is still called ${before}.`, { news: true, offer });
    }
  }

  async function merge(meeting, speaker, candidates = othersThan(meeting, speaker)) {
    const answers = candidates.map((id) => {
      const name = nameOf(meeting, id) || nameOf(meeting, speaker);
      return [id, describe(meeting, id), name ? `The name ${name} stays` : `Both become ${id}`];
    });
    const question =
      `Who is the same person as ${describe(meeting, speaker)}? Their lanes become one for everyone who opens this ` +
      `meeting.${meeting.summary.running ? " It is still running, so this cannot be undone." : ""}`;
    const into = await ask(question, answers);
    if (into) edits.add(meeting, { op: "merge", speaker, into });
  }

  // This and `correct` give whether the user went through with it.
  async function give(meeting, { start, end, speaker, words }) {
    const answers = othersThan(meeting, speaker).map((id) => [id, describe(meeting, id)]);
    const to = await ask(`Who said ${words ? "these words" : "this"}?`, [...answers, [SOMEONE_NEW, "Someone new"]]);
    const only = speaker ? { only: speaker } : {};
    if (to) edits.add(meeting, { op: "assign", start, end, speaker: to === SOMEONE_NEW ? null : to, ...only });
    return Boolean(to);
  }

  async function correct(meeting, { start, end, words }) {
    const was = textOf(words);
    const text = await askForText("What was said? Leave it empty to delete the words.", was, "Correct");
    if (text !== null) edits.add(meeting, { op: "correct", start, end, text, was });
    return text !== null;
  }

  async function download(meeting) {
    const { value: format, dataset } = element("format").selectedOptions[0];
    await edits.flush();
    saveFile(await server.download(meeting.id, format), `${meeting.title}.${dataset.suffix ?? format}`);
  }

  async function remove(meeting) {
    const question = `Delete ${meeting.title} from the server, with its words and sound? This cannot be undone.`;
    if (!(await ask(question, [["yes", "Delete"]]))) return;
    await server.deleteMeeting(meeting.id);
    viewer.show(null);
    await refresh();
  }

  function attachRecording(meeting) {
    chooseFile((file) => {
      player.addRecording(meeting.id, file);
      meeting.onChange();
    });
  }

  function nameOf(meeting, speaker) {
    return (edits.waitingFor(meeting, "rename", speaker) ?? meeting.file.speakers[speaker])?.name ?? "";
  }

  function describe(meeting, speaker) {
    return nameOf(meeting, speaker) ? `${nameOf(meeting, speaker)} (${speaker})` : speaker;
  }

  return {
    rename,
    merge,
    give,
    correct,
    attachRecording,
    download: (meeting) => attempt(() => download(meeting)),
    delete: (meeting) => attempt(() => remove(meeting)),
    remember: (meeting, speaker, name) => attempt(() => voices.remember(meeting, speaker, name)),
  };
}

const othersThan = (meeting, speaker) => [...meeting.spans.keys()].filter((id) => id !== speaker);

// Shows the link that opens a stream's captions and nothing else.
export async function shareCaptions(stream) {
  const { href } = server.urlOf(`captions/${stream}`, { key: await server.audienceKey(stream) });
  const question =
    `Anyone with this link can read the captions of ${stream}, now and in later runs, and nothing else. ` +
    "For OBS, add &transparent=1.";
  const answers = [...(navigator.clipboard ? [["copy", "Copy"]] : []), ["open", "Open"], ["withdraw", "Withdraw"]];
  const answer = await ask(question, answers, { text: href, readOnly: true });
  if (answer === "copy") await navigator.clipboard.writeText(href);
  if (answer === "open") open(href, "_blank", "noopener");
  if (answer !== "withdraw") return;
  if (!(await ask("Withdraw the link? Everyone who has it loses the captions at once.", [["yes", "Withdraw"]]))) return;
  await server.withdrawAudienceKey(stream);
  notify("action", `The link to ${stream} no longer works. Ask again for a new one.`, { news: true });
}
