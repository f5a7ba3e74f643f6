// One button starts and stops, so that the keyboard's focus stays on it.

import { enable, onPress } from "./dom.js";

const SETTLE_MS = 500; // a press this soon after the button has changed was meant for what it was before
const LABELS = { idle: "Start microphone", running: "Stop", finishing: "Stop waiting" };

export class RecordButton {
  #element;
  #state = "idle";
  #available = true;
  #settling = null;

  constructor(element, act) {
    this.#element = element;
    onPress(element, () => act(this.#state));
  }

  show(state, available = true) {
    this.#available = available;
    if (state !== this.#state) {
      this.#state = this.#element.dataset.state = state;
      this.#element.textContent = LABELS[state];
      clearTimeout(this.#settling);
      this.#settling = setTimeout(() => {
        this.#settling = null;
        enable(this.#element, this.#available);
      }, SETTLE_MS);
    }
    enable(this.#element, available && !this.#settling);
  }
}
