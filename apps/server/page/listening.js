// From Start to Stop: sends the microphone to the server. It resumes its run after a drop, or else begins a new one.

import { inPlainWords } from "./controls.js";
import { Link } from "./link.js";
import { Meeting } from "./meeting.js";
import { openMicrophone } from "./microphone.js";
import { notify, withdraw } from "./notices.js";
import * as server from "./server.js";

const LAST_EVENTS_WAIT_MS = 60_000;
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
  #key = null;
  #seq = -1;
  #description = "";
  #giveUpAt = Infinity;
  #link = new Link({
    url: () => this.#url(),
    onOpen: () => this.stopping && this.#link.send({ type: "end" }),
    onEvent: (event) => this.#received(event),
    onQuiet: () => this.#lose("The server does not answer"),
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
    if (this.over) this.#microphone.close();
    else this.#link.connect();
  }

  stop() {
    if (this.stopping) return;
    this.stopping = true;
    this.status = ["waiting", "Finishing"];
    this.#giveUpAt = performance.now() + LAST_EVENTS_WAIT_MS;
    this.#microphone?.close();
    this.#link.send({ type: "end" });
    if (!this.#key) this.#finish();
    else if (!this.flowing) this.#stopWaiting();
  }

  #url() {
    const { rate, channels } = this.#microphone;
    return server.socketUrl(`v1/streams/${encodeURIComponent(this.stream)}`, {
      ...this.query,
      rate,
      live: 1,
      ...(this.query.captions && { drafts: 1 }),
      ...(channels > 1 && { channels, split_channels: 1 }),
      ...(this.#key && { resume: this.#key, after: this.#seq }),
    });
  }

  #send(packet, peak) {
    this.level = peak;
    if (!this.stopping) this.#link.send(packet);
  }

  #received(event) {
    if (event.type === "stream_started") this.#begin(event);
    if (event.type === "stream_ended") this.#key = null;
    this.#seq = Math.max(this.#seq, event.seq);
    this.meeting.receive(event);
    if (!this.flowing) withdraw("connection");
    this.flowing = true;
    if (!this.stopping) this.status = ["live", `Listening on ${this.#description}`];
  }

  #begin({ stream, run, time, resume, device, latency }) {
    if (this.meeting) notify("run", NEW_RUN, { news: true });
    [this.#key, this.#seq] = [resume, -1];
    this.#description = `${device}, final after ${latency} s`;
    this.meeting = new Meeting({ id: run, stream, started: time, running: true }, this.onChange);
    this.onBegin(this.meeting);
  }

  #closed({ code, reason }) {
    const ended = this.meeting && !this.#key;
    if (code === SERVER_FAULT || !this.meeting) {
      this.#finish(reason || server.UNREACHABLE);
    } else if (this.stopping && (ended || code === REFUSED || performance.now() > this.#giveUpAt)) {
      this.#finish();
    } else if (code === REFUSED && this.#key && !this.#link.heard) {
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
    notify("connection", `${what}. The page keeps trying; what is said meanwhile may be lost.`);
    this.onChange();
  }

  // Stop finishes without the server. The link goes on in the background, to end the run and fetch its last events.
  #stopWaiting() {
    if (this.over) return;
    notify("connection", "Stopped. The server does not answer yet, so the last seconds may be missing.");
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
