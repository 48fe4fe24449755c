// The microphone's audio that the server has not yet made final. After an outage it is sent again, so that it is not
// lost. All times are those of the stream.

const MOST_KEPT_S = 120;

export class UnconfirmedAudio {
  #packets = [];
  #startS = 0; // The first packet begins at this time.
  #sent = 0; // So many of the packets have been sent on the present connection.

  // Each packet has `packetS` seconds of audio.
  constructor(packetS) {
    this.packetS = packetS;
  }

  get seconds() {
    return this.#packets.length * this.packetS;
  }

  get isAllSent() {
    return this.#sent === this.#packets.length;
  }

  get sentUntilS() {
    return this.#startS + this.#sent * this.packetS;
  }

  add(packet) {
    this.#packets.push(packet);
  }

  takeNext() {
    return this.#packets[this.#sent++];
  }

  confirm(untilS) {
    this.#drop(Math.min(this.#sent, Math.floor((untilS - this.#startS) / this.packetS)));
  }

  // Prepares for a new connection, and gives the time at which its audio begins. That of a new run begins at 0.
  rewind({ isNewRun }) {
    this.#drop(this.#packets.length - Math.ceil(MOST_KEPT_S / this.packetS));
    this.#sent = 0;
    if (isNewRun) this.#startS = 0;
    return this.#startS;
  }

  #drop(count) {
    if (count <= 0) return;
    this.#packets.splice(0, count);
    this.#startS += count * this.packetS;
    this.#sent -= count;
  }
}
