// Runs on the browser's audio thread, and gathers its blocks of floats into packets of 16-bit samples.

const PACKET_SECONDS = 0.02;

class Packets extends AudioWorkletProcessor {
  #packet = new Int16Array(Math.round(sampleRate * PACKET_SECONDS));
  #filled = 0;
  #stopped = false;

  constructor() {
    super();
    this.port.onmessage = () => {
      if (this.#stopped) return;
      this.#stopped = true;
      if (this.#filled) this.#send();
      this.#send();
    };
  }

  process([[samples = []]]) {
    if (this.#stopped) return false;
    for (const sample of samples) {
      this.#packet[this.#filled++] = Math.max(-32768, Math.min(32767, Math.round(sample * 32768)));
      if (this.#filled === this.#packet.length) this.#send();
    }
    return true;
  }

  #send() {
    this.port.postMessage(this.#packet.slice(0, this.#filled));
    this.#filled = 0;
  }
}

registerProcessor("packets", Packets);
