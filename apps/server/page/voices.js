// What the user can do to the known voices, with the questions that come first.

import { ask, askForText, notify, withdraw } from "./notices.js";
import * as server from "./server.js";

// `refresh` asks the server for its lists again.
export function voiceActions({ player, directory, refresh }) {
  async function remember(meeting, speaker, name, replace = 0) {
    if (!name) throw new Error(`Type a name for ${speaker} first, then press Remember.`);
    withdraw("offer");
    notify("action", `Storing the voice of ${name}.`, { news: true });
    const refusal = await server.remember(meeting.id, { speaker, name, replace }, player.recordingOf(meeting)).then(
      () => null,
      (error) => error,
    );
    withdraw("action");
    const listing = refresh();
    if (!refusal) {
      notify("action", `The server remembers the voice of ${name}, and will name it from now on.`, { news: true });
      meeting.refresh();
    } else if (refusal.cause === "name_taken") {
      const question = `Another voice is known as ${name}. Replace it with the voice of ${speaker}?`;
      if (await ask(question, [["yes", "Replace"]])) await remember(meeting, speaker, name, 1);
    } else if (refusal.cause === "known_as") {
      const known = refusal.reply.known_as;
      if (await ask(`This voice is known as ${known}. Rename it to ${name}?`, [["yes", "Rename"]])) {
        await renameTo(known, name);
      }
    } else if (!refusal.status) {
      // This notice outlasts the outage, because the voice is then still not remembered.
      notify("action", `The voice of ${name} was not remembered, as the server did not answer. Press Remember again.`);
    } else {
      await listing;
      const { voicesProblem } = directory;
      const message = `The voice of ${name} was not remembered. ${voicesProblem || refusal.message}`;
      throw Object.assign(new Error(message), voicesProblem && { topic: "store", details: refusal.message });
    }
  }

  async function renameTo(name, to) {
    await server.renameVoice(name, to);
    notify("action", `The known voice of ${name} is now called ${to}.`, { news: true });
    await refresh();
  }

  async function rename(name) {
    const to = await askForText(`What should the voice of ${name} be called?`, name, "Rename");
    if (to) await renameTo(name, to);
  }

  async function forget(name) {
    if (!(await ask(`Delete the voiceprint of ${name} from the server?`, [["forget", "Forget"]]))) return;
    await server.forgetVoice(name);
    await refresh();
  }

  return { remember, renameTo, rename, forget };
}
