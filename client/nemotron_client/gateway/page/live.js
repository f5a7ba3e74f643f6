// Captions the microphone until it stops. A call's settings are fixed, so new ones move the audio to a new call.

import { END } from "./gateway.js";
import { showStatus } from "./messages.js";

const SLACK_SECONDS = 2; // beyond the latency, before the server counts as late
const WATCH_MS = 250;

export class Live {
  #gateway;
  #transcript;
  #microphone;
  #signal;
  #origin; // where this recording starts in the transcript; the other times are seconds from there
  #recorded = 0;
  #stopped = false;
  #early = []; // packets from before the first call was accepted
  #calls = []; // the last one gets the audio, and any before it are finishing
  #started = null;
  #outcome = Promise.withResolvers();

  constructor(gateway, transcript, microphone, signal) {
    [this.#gateway, this.#transcript, this.#microphone, this.#signal] = [gateway, transcript, microphone, signal];
    this.#origin = transcript.end;
  }

  // Resolves when the last words are in.
  async run(settings) {
    const began = performance.now();
    const watch = setInterval(() => this.#showHealth(began), WATCH_MS);
    this.#microphone.start((packet) => {
      this.#recorded += packet.length / this.#microphone.sampleRate;
      this.#stopped = !packet.length;
      if (this.#early) this.#early.push(packet);
      else this.#calls.at(-1)?.send(packet);
    });
    try {
      await (this.#started = this.#call(settings));
      await this.#outcome.promise;
    } finally {
      clearInterval(watch);
      this.#microphone.close();
    }
  }

  // If the gateway refuses the settings, this throws and the earlier ones go on.
  async change(settings) {
    await this.#started;
    await this.#call(settings);
  }

  async #call(settings) {
    const show = (event) => {
      part.take(event);
      if (event.type !== "speech") return;
      Object.assign(call, { heard: from + event.audio_end, answeredAt: performance.now(), heardAll: event.final });
    };
    const request = { ...settings, sample_rate: this.#microphone.sampleRate };
    const call = await this.#gateway.open(request, show, this.#signal);
    if (this.#stopped && !this.#early) return call.close();

    const from = this.#early ? 0 : this.#recorded;
    const part = this.#transcript.add("", this.#origin + from);
    const slack = settings.latency_ms / 1000 + SLACK_SECONDS;
    this.#calls.at(-1)?.send(END);
    this.#calls.push(Object.assign(call, { heard: from, answeredAt: performance.now(), slack }));
    this.#early?.forEach(call.send);
    this.#early = null;
    call.ended.finally(() => part.close()).then(() => {
      this.#calls.splice(this.#calls.indexOf(call), 1);
      if (!this.#calls.length) this.#outcome.resolve();
    }, this.#outcome.reject);
  }

  #showHealth(began) {
    const connecting = { heard: this.#recorded, answeredAt: began, slack: SLACK_SECONDS };
    const call = this.#early ? connecting : this.#calls.find(({ heardAll }) => !heardAll);
    const quiet = call && (performance.now() - call.answeredAt) / 1000;
    const behind = call && this.#recorded - call.heard;
    const meanwhile = this.#stopped ? "Waiting for the last words" : "Still recording";
    if (quiet > call?.slack + 1) showStatus(`${meanwhile}, but the server is not answering`, quiet);
    else if (behind > call?.slack) showStatus(`${meanwhile}, but the server is falling behind`, behind);
    else if (this.#stopped) showStatus("Finishing…");
    else showStatus(this.#early ? "Connecting…" : "Listening. Grey words may still change.");
  }
}
