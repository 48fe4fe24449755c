// Receives the events of a run that another client feeds, until it ends.

import { Link } from "./link.js";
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
  flowing = false; // This says whether events arrive.
  over = false;
  #link = new Link({
    url: () => server.socketUrl("v1/events", { stream: this.stream, drafts: 1 }),
    onOpen: () => this.#opened(),
    onEvent: (event) => this.#received(event),
    onQuiet: () => (this.flowing = false),
    onClose: (close) => this.#closed(close),
  });

  constructor(meeting, onChange) {
    Object.assign(this, { meeting, stream: meeting.summary.stream, onChange });
    this.#link.connect();
  }

  get status() {
    return this.flowing ? ["live", `Watching ${this.stream}`] : ["waiting", `Watching ${this.stream}: nothing arrives`];
  }

  stop() {
    this.#link.close();
    this.over = true;
    withdraw("watching");
  }

  // A subscriber receives nothing of a run that ended before it came.
  async #opened() {
    withdraw("watching");
    const running = await server.streams().catch(() => null);
    if (!this.over && !this.#link.hasEvents && running?.every(({ run }) => run !== this.meeting.id)) this.#end();
  }

  #received(event) {
    if (event.run && event.run !== this.meeting.id) return this.#end("replaced");
    this.flowing = event.type !== "warning" && !event.outage;
    this.meeting.receive(event);
    if (event.type === "stream_ended") this.#end(event.reason);
  }

  #closed({ code, reason }) {
    this.flowing = false;
    if (REFUSALS.includes(code)) notify("watching", reason);
    else if (!this.#link.hasEvents) notify("watching", "The server cannot be reached. The page keeps trying.");
    this.#link.retry(REFUSALS.includes(code));
  }

  #end(reason) {
    this.stop();
    notify("end", `The stream ${this.stream} has ended${ENDINGS[reason] ?? ""}.`, { news: true });
    this.meeting.refresh();
    this.onChange();
  }
}
