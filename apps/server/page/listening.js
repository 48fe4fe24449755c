// From Start to Stop: sends the microphone to the server. It resumes its run after a drop, or else begins a new one.

import { Follower } from "./follower.js";
import { Link } from "./link.js";
import { Meeting } from "./meeting.js";
import { openMicrophone } from "./microphone.js";
import { notify, withdraw } from "./notices.js";
import * as server from "./server.js";

const LAST_EVENTS_WAIT_MS = 60_000;
const [REFUSED, SERVER_FAULT] = [1008, 1011];
const NEW_RUN =
  "The server could not resume, so this goes on in a new run, with new lanes. The part before is under Recordings and results.";

export class Listening {
  follower = null;
  status = ["waiting", "Starting"];
  level = 0;
  flowing = false; // whether events arrive
  stopping = false;
  over = false; // for the user. The last events may still come
  #microphone = null;
  #key = null;
  #description = "";
  #giveUpAt = Infinity;
  #link = new Link({
    url: () => this.#url(),
    onOpen: () => this.#opened(),
    onEvent: (event) => this.#received(event),
    onQuiet: () => this.#lose("The server does not answer"),
    onClose: (close) => this.#closed(close),
  });

  constructor({ stream, tab, query }, page) {
    Object.assign(this, { stream, tab, query, page });
  }

  // Throws if the server or the microphone cannot be had.
  async start() {
    await server.streams(); // first, as a WebSocket does not say why it fails
    if (this.over) return;
    this.status = ["waiting", this.tab ? "Waiting for the tab and the microphone" : "Waiting for the microphone"];
    this.page.onChange();
    this.#microphone = await openMicrophone({
      tab: this.tab,
      onPacket: (packet, peak) => this.#send(packet, peak),
      onTabLost: () => notify("The tab is no longer shared. The microphone goes on.", { news: true }),
      onLost: () => {
        this.stop();
        notify("The microphone was unplugged. Plug it in, then start again.");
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
    this.#sendEnd();
    if (!this.#key) this.#finish();
    else if (!this.flowing) this.#stopWaiting();
  }

  #url() {
    const { rate, channels } = this.#microphone;
    return server.socketUrl(`v1/streams/${encodeURIComponent(this.stream)}`, {
      ...this.query,
      rate,
      live: 1,
      ...(channels > 1 && { channels, split_channels: 1 }),
      ...(this.#key && { resume: this.#key, after: this.follower.seq }),
    });
  }

  #send(packet, peak) {
    this.level = peak;
    if (!this.stopping) this.#link.send(packet);
  }

  // The server reads nothing after the end, so the changes that wait go before it.
  #sendEnd() {
    for (const edit of this.follower?.edits.waiting.slice(1) ?? []) this.#link.send(edit);
    this.#link.send({ type: "end" });
  }

  #opened() {
    if (this.stopping) this.#sendEnd();
    else this.follower?.edits.sendAgain();
  }

  #received(event) {
    if (event.type === "stream_started") this.#begin(event);
    if (event.type === "stream_ended") this.#key = null;
    this.follower.add(event);
    if (!this.flowing) withdraw("connection");
    this.flowing = true;
    if (!this.stopping) this.status = ["live", `Listening on ${this.#description}`];
  }

  #begin({ stream, run, resume, device, latency }) {
    const before = this.follower;
    before?.finish();
    this.#key = resume;
    this.#description = `${device}, final after ${latency} s`;
    this.follower = new Follower(new Meeting({ title: stream, stream, run }), this.#link, this.page);
    this.page.onBegin(this);
    if (before) notify(NEW_RUN, { news: true });
  }

  #closed({ code, reason }) {
    const ended = this.follower?.meeting.state.ended;
    if (code === SERVER_FAULT || !this.follower) {
      this.#finish(reason || server.UNREACHABLE);
    } else if (this.stopping && (ended || code === REFUSED || performance.now() > this.#giveUpAt)) {
      if (!ended) this.follower.catchUp({ ended: true });
      this.#finish();
    } else if (code === REFUSED && this.#key && !this.#link.heard) {
      this.#key = null; // the server has restarted, or has waited long enough
      this.follower.catchUp({ ended: true });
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
    this.status = ["waiting", this.follower ? "Reconnecting" : "Connecting"];
    notify(`${what}. The page keeps trying; what is said meanwhile may be lost.`, { topic: "connection" });
    this.page.onChange();
  }

  // Stop finishes without the server. The link goes on in the background, to end the run and fetch its last events.
  #stopWaiting() {
    if (this.over) return;
    notify("Stopped. The server does not answer yet, so the last seconds may be missing.", { topic: "connection" });
    this.#release();
  }

  #finish(problem) {
    this.#link.close();
    if (!this.over) withdraw("connection");
    if (problem && !this.over) notify(problem);
    this.#release();
  }

  #release() {
    this.#microphone?.close();
    this.follower?.finish();
    this.over = true;
    this.page.onChange();
  }
}
