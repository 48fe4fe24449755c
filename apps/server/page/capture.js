// Runs on the audio thread: gathers blocks of sound into packets of interleaved 16-bit samples.

registerProcessor("capture", class extends AudioWorkletProcessor {
  filled = 0;
  peak = 0;

  constructor({ numberOfInputs, processorOptions: { packetSamples } }) {
    super();
    this.packet = new DataView(new ArrayBuffer(2 * numberOfInputs * packetSamples));
  }

  // Each input is a channel. One that has ended is silent.
  process(inputs, [[output]]) {
    for (let i = 0; i < output.length; i++) {
      for (const input of inputs) {
        const sample = Math.max(-1, Math.min(1, input[0]?.[i] ?? 0));
        this.peak = Math.max(this.peak, Math.abs(sample));
        this.packet.setInt16(this.filled, Math.round(32767 * sample), true);
        this.filled += 2;
      }
      if (this.filled === this.packet.byteLength) {
        this.port.postMessage({ packet: this.packet.buffer, peak: this.peak });
        this.filled = this.peak = 0;
      }
    }
    return true;
  }
});
