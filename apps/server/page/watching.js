// Watches a run that another client feeds, from its beginning to its end.

import { Follower } from "./follower.js";
import { Link } from "./link.js";
import { Meeting } from "./meeting.js";
import { notify, withdraw } from "./notices.js";
import * as server from "./server.js";

const REFUSALS = [1008, 1013];
const ENDINGS = {
  shutdown: ", as the server has shut down",
  disconnected: ", as its sender did not come back",
  replaced: ", as a new one has taken its name",
  idle: ", as no audio came",
  error: " with an error",
};

export class Watching {
  flowing = false; // whether events arrive
  over = false;
  #link = new Link({
    url: () => server.socketUrl("v1/events", { stream: this.stream }),
    onOpen: () => this.#opened(),
    onEvent: (event) => this.#received(event),
    onQuiet: () => (this.flowing = false),
    onClose: (close) => this.#closed(close),
  });

  // `state` is the stream's, as the server lists it.
  constructor(state, page) {
    const { stream, run } = state;
    Object.assign(this, { stream, run, page });
    this.follower = new Follower(new Meeting({ title: stream, stream, run }), this.#link, page);
    this.follower.meeting.add(state);
    this.#link.connect();
  }

  get status() {
    return this.flowing ? ["live", `Watching ${this.stream}`] : ["waiting", `Watching ${this.stream}: nothing arrives`];
  }

  stop() {
    this.#link.close();
    this.follower.finish();
    this.over = true;
    withdraw("connection");
    this.page.onChange();
  }

  // A subscriber hears nothing of a run that ended before it came.
  async #opened() {
    withdraw("connection");
    this.follower.edits.sendAgain();
    const running = await server.streams().catch(() => null);
    if (this.over || this.#link.heard || !running || running.some(({ run }) => run === this.run)) return;
    this.follower.catchUp({ ended: true });
    this.#end();
  }

  #received(event) {
    if (event.run && event.run !== this.run) return this.#end("replaced");
    this.flowing = event.type !== "warning" && !event.outage;
    this.follower.add(event);
    if (event.type === "stream_ended") this.#end(event.reason);
  }

  #closed({ code, reason }) {
    this.flowing = false;
    if (REFUSALS.includes(code)) {
      this.stop();
      notify(reason);
    } else {
      if (!this.#link.heard) notify("The server cannot be reached. The page keeps trying.", { topic: "connection" });
      this.#link.retry();
    }
  }

  #end(reason) {
    notify(`The stream ${this.stream} has ended${ENDINGS[reason] ?? ""}.`, { topic: "end", news: true });
    this.stop();
  }
}
