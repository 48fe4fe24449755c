// Plays a meeting's sound, from the server or from the user's own file.

import { element } from "./dom.js";
import { notify, withdraw } from "./notices.js";
import * as server from "./server.js";

const UNPLAYABLE = 'This browser cannot play that file. Tick "Keep sound" and drop it again, to hear the server\'s copy.';
const UNFETCHED = "The sound cannot be fetched from the server. Try again.";

export class Player {
  #audio = element("audio");
  #recordings = new Map(); // These are the user's files, by meeting. A file's bytes stay on the disk.
  #source = null;
  #until = Infinity;
  #stopping = null;

  constructor(onChange) {
    this.#audio.onplay = this.#audio.onpause = this.#audio.onseeked = onChange;
    this.#audio.onplaying = () => withdraw("sound");
    this.#audio.ontimeupdate = () => this.#stopInTime();
  }

  get hasSound() {
    return Boolean(this.#source);
  }

  get isPlaying() {
    return this.hasSound && !this.#audio.paused && !this.#audio.error;
  }

  get position() {
    return this.#audio.currentTime;
  }

  addRecording(id, file) {
    this.#recordings.set(id, file);
  }

  // Gives the user's file, unless the server has the sound itself.
  recordingOf({ id, summary }) {
    return summary.audio ? undefined : this.#recordings.get(id);
  }

  // The sound of a running meeting is still being written, so it cannot be played.
  load(meeting) {
    const isOver = meeting && !meeting.summary.running;
    const source = (isOver && (meeting.summary.audio ? server.audioUrl(meeting.id) : this.recordingOf(meeting))) || null;
    if (source === this.#source) return;
    this.#source = source;
    URL.revokeObjectURL(this.#audio.src);
    if (source) this.#audio.src = source instanceof File ? URL.createObjectURL(source) : source;
    else this.#audio.removeAttribute("src");
    this.#audio.load();
  }

  play(from = null, until = Infinity) {
    if (!this.hasSound) return;
    if (this.#audio.error) this.#audio.load();
    if (from !== null) this.#audio.currentTime = from;
    this.#until = until;
    clearTimeout(this.#stopping);
    this.#audio.play().catch(({ name }) => {
      if (name !== "AbortError") notify("sound", this.#source instanceof File ? UNPLAYABLE : UNFETCHED);
    });
  }

  pause() {
    this.#audio.pause();
  }

  toggle() {
    if (this.isPlaying) this.pause();
    else this.play();
  }

  // A browser tells the time only a few times a second, which would let the next speaker's first word through.
  #stopInTime() {
    const leftS = this.#until - this.position;
    clearTimeout(this.#stopping);
    if (leftS < 0.5) this.#stopping = setTimeout(() => this.pause(), 1000 * leftS);
  }
}
