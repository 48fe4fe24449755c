// From Start to Stop: sends the microphone to the server. It resumes its run after a drop, or else begins a new one.
// Either way it then catches up with what was said meanwhile.

import { inPlainWords } from "./controls.js";
import { Link } from "./link.js";
import { Meeting } from "./meeting.js";
import { openMicrophone } from "./microphone.js";
import { notify, withdraw } from "./notices.js";
import * as server from "./server.js";
import { UnconfirmedAudio } from "./unconfirmed.js";

const LAST_EVENTS_WAIT_MS = 60_000;
const LEAD_S = 0.5; // While it catches up, the page sends a hop and this much beyond what the server has processed.
const WORTH_A_RUN_S = 3; // After Stop, so much audio that no run has taken gets a run of its own.
const [REFUSED, SERVER_FAULT] = [1008, 1011];
const NEW_RUN =
  "The server could not resume, so this goes on in a new run, with new lanes. The part before is under Meetings.";

export class Listening {
  meeting = null;
  status = ["waiting", "Starting"];
  level = 0;
  flowing = false; // This says whether events arrive.
  stopping = false;
  over = false; // It is over for the user, though the last events may still come.
  #microphone = null;
  #audio = null;
  #processedS = 0;
  #hopS = 0;
  #isQuiet = false;
  #hasSentEnd = false;
  #key = null;
  #seq = -1;
  #description = "";
  #giveUpAt = Infinity;
  #link = new Link({
    url: () => this.#prepareConnection(),
    onOpen: () => this.#catchUp(),
    onEvent: (event) => this.#received(event),
    onQuiet: () => {
      this.#isQuiet = true;
      this.#lose("The server does not answer");
    },
    onClose: (close) => this.#closed(close),
  });

  // `onBegin` gets the meeting of each run.
  constructor({ stream, tab, query }, { onBegin, onChange }) {
    Object.assign(this, { stream, tab, query, onBegin, onChange });
  }

  // Throws if the server or the microphone cannot be had.
  async start() {
    await server.streams(); // This comes first, as a WebSocket does not say why it fails.
    if (this.over) return;
    this.status = ["waiting", this.tab ? "Waiting for the tab and the microphone" : "Waiting for the microphone"];
    this.onChange();
    this.#microphone = await openMicrophone({
      tab: this.tab,
      onPacket: (packet, peak) => this.#send(packet, peak),
      onTabLost: () => notify("tab", "The tab is no longer shared. The microphone goes on.", { news: true }),
      onLost: (problem) => {
        this.stop();
        notify("microphone", problem);
      },
    });
    const { rate, channels, packetS } = this.#microphone;
    this.query = { ...this.query, rate, live: 1, ...(channels > 1 && { channels, split_channels: 1 }) };
    this.#audio = new UnconfirmedAudio(packetS);
    if (this.over) this.#microphone.close();
    else this.#link.connect();
  }

  stop() {
    if (this.stopping) return;
    this.stopping = true;
    this.status = ["waiting", "Finishing"];
    this.#giveUpAt = performance.now() + LAST_EVENTS_WAIT_MS;
    this.#microphone?.close();
    this.#catchUp();
    if (!this.#key && !(this.meeting && this.#hasAudioLeft)) this.#finish();
    else if (!this.flowing) this.#stopWaiting();
  }

  get #hasAudioLeft() {
    return this.#audio.seconds > WORTH_A_RUN_S;
  }

  // Gives the address of the next connection.
  #prepareConnection() {
    this.#processedS = this.#audio.rewind({ isNewRun: !this.#key });
    this.#isQuiet = this.#hasSentEnd = false;
    return server.socketUrl(`v1/streams/${encodeURIComponent(this.stream)}`, {
      ...this.query,
      ...(this.query.captions && { drafts: 1 }),
      ...(this.#key && { resume: this.#key, after: this.#seq, from: this.#processedS.toFixed(4) }),
    });
  }

  // A packet goes out for each one that is captured, so a slow server skips audio instead of falling ever further
  // behind. Nothing goes into a stalled connection, which would deliver it all at once.
  #send(packet, peak) {
    this.level = peak;
    if (this.stopping || !this.#audio) return;
    this.#audio.add(packet);
    if (this.#link.isOpen && !this.#isQuiet) this.#link.send(this.#audio.takeNext());
  }

  // Sends the audio that has waited, no faster than the server processes it. After Stop, the end follows.
  #catchUp() {
    const [audio, link] = [this.#audio, this.#link];
    while (link.isOpen && !audio.isAllSent && audio.sentUntilS < this.#processedS + this.#hopS + LEAD_S) {
      link.send(audio.takeNext());
    }
    if (link.isOpen && audio.isAllSent && this.stopping && !this.#hasSentEnd) {
      this.#hasSentEnd = true;
      link.send({ type: "end" });
    }
  }

  #received(event) {
    if (event.type === "stream_started") this.#begin(event);
    if (["frames", "gap"].includes(event.type)) {
      this.#processedS = Math.max(this.#processedS, event.end);
      if (event.final !== false) this.#audio.confirm(event.end);
    } else if (event.type === "stream_ended") {
      this.#key = null;
      this.#audio.confirm(event.duration);
    }
    this.#isQuiet = false;
    this.#catchUp();
    this.#seq = Math.max(this.#seq, event.seq);
    this.meeting.receive(event);
    if (!this.flowing) withdraw("connection");
    this.flowing = true;
    if (!this.stopping) this.status = ["live", `Listening on ${this.#description}`];
  }

  #begin({ stream, run, time, resume, device, hop, latency }) {
    if (this.meeting) notify("run", NEW_RUN, { news: true });
    [this.#key, this.#seq, this.#hopS] = [resume, -1, hop];
    this.#description = `${device}, final after ${latency} s`;
    this.meeting = new Meeting({ id: run, stream, started: time, running: true }, this.onChange);
    if (!this.over) this.onBegin(this.meeting);
  }

  #closed({ code, reason }) {
    const ended = this.meeting && !this.#key;
    const isHopeless = ended || code === REFUSED || performance.now() > this.#giveUpAt;
    if (code === SERVER_FAULT || !this.meeting) {
      this.#finish(reason || server.UNREACHABLE);
    } else if (this.stopping && isHopeless && !this.#hasAudioLeft) {
      this.#finish();
    } else if (code === REFUSED && this.#key && !this.#link.hasEvents) {
      this.#key = null; // The server has restarted, or has waited long enough.
      this.#link.connect();
    } else if (code === REFUSED) {
      this.#finish(reason);
    } else {
      this.#lose(ended ? "The server has ended the stream" : "The connection is lost");
      this.#link.retry();
    }
  }

  #lose(what) {
    this.flowing = false;
    if (this.stopping) return this.#stopWaiting();
    this.status = ["waiting", this.meeting ? "Reconnecting" : "Connecting"];
    notify("connection", `${what}. The page keeps trying, and holds the last two minutes of sound meanwhile.`);
    this.onChange();
  }

  // Stop finishes without the server. The link goes on in the background, to send the rest and end the run.
  #stopWaiting() {
    if (this.over) return;
    notify("connection", "Stopped. The server does not answer yet. Keep this page open, so that it can send the rest.");
    this.#release();
  }

  #finish(problem) {
    this.#link.close();
    if (!this.over) withdraw("connection");
    if (problem && !this.over)
      notify(problem === server.UNREACHABLE ? "unreachable" : "refused", inPlainWords(problem));
    this.#release();
  }

  #release() {
    this.#microphone?.close();
    this.over = true;
    this.onChange();
  }
}
