// A WebSocket that notices silence. A network can stall without closing, and the browser would wait for minutes.

const QUIET_MS = 3000;
const DEAD_MS = 10_000;
const RETRY_MS = 1000;
const MAX_UNSENT_BYTES = 1 << 20;
const DROPPED = 4000; // Any code but 1000 makes the server wait for a resume.

export class Link {
  hasEvents = false; // This says whether the present connection has brought an event.
  #socket = null;
  #timers = [];
  #hopMs = 0;

  // After `onClose` it does nothing until `retry` is called.
  constructor({ url, onOpen, onEvent, onQuiet, onClose }) {
    Object.assign(this, { url, onOpen, onEvent, onQuiet, onClose });
  }

  get isOpen() {
    return this.#socket?.readyState === WebSocket.OPEN;
  }

  connect() {
    this.hasEvents = false;
    this.#socket = Object.assign(new WebSocket(this.url()), {
      onopen: () => this.onOpen(),
      onclose: (close) => this.#closed(close),
      onmessage: ({ data }) => {
        const event = JSON.parse(data);
        if (event.type === "stream_started") this.#hopMs = 1000 * event.hop;
        this.hasEvents = true;
        this.#expectMore();
        this.onEvent(event);
      },
    });
    this.#expectMore();
  }

  // The server logs each refusal, so the wait after one is longer.
  retry(wasRefused = false) {
    this.#timers.push(setTimeout(() => this.connect(), wasRefused ? 10 * RETRY_MS : RETRY_MS));
  }

  // A network that cannot keep up ends the connection, or the browser's buffer would grow without a limit.
  send(message) {
    if (!this.isOpen) return;
    if (this.#socket.bufferedAmount > MAX_UNSENT_BYTES) this.#closed({ code: DROPPED });
    else this.#socket.send(message instanceof ArrayBuffer ? message : JSON.stringify(message));
  }

  close() {
    this.#timers.splice(0).forEach(clearTimeout);
    if (this.#socket) Object.assign(this.#socket, { onopen: null, onclose: null, onmessage: null }).close(DROPPED);
    this.#socket = null;
  }

  #closed({ code, reason = "" }) {
    this.close();
    this.onClose({ code, reason });
  }

  #expectMore() {
    this.#timers.forEach(clearTimeout);
    this.#timers = [
      setTimeout(() => this.onQuiet(), QUIET_MS + this.#hopMs),
      setTimeout(() => this.#closed({ code: DROPPED }), DEAD_MS + this.#hopMs),
    ];
  }
}
