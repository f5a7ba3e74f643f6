// A column of captions. Each part of it has finished lines, then one open line whose tentative words may change.

import { create } from "./dom.js";

const FOLLOW_PIXELS = 60; // a reader who has scrolled back further than this is left there

export class Pane {
  #element;
  #follow = null; // decided once a frame, since measuring for each line of a long file would be quadratic

  constructor(element) {
    this.#element = element;
  }

  clear() {
    this.#element.replaceChildren();
  }

  // Returns the function that writes in a new part. `finished` holds {text, start}; a translation's have no start.
  add(heading) {
    const part = this.#element.appendChild(create("div", { className: "part" }));
    if (heading) part.append(create("h2", {}, heading));
    let open = null;
    return (finished, settled = "", tentative = "") => {
      this.#keepInView();
      open?.remove();
      for (const { text, start } of finished) if (text) part.append(line(text, "", start));
      open = settled || tentative ? part.appendChild(line(settled, tentative)) : null;
      open?.setAttribute("aria-hidden", "true"); // or a screen reader would repeat it at every step
    };
  }

  #keepInView() {
    if (this.#follow !== null) return;
    const element = this.#element;
    this.#follow = element.scrollHeight - element.scrollTop - element.clientHeight < FOLLOW_PIXELS;
    requestAnimationFrame(() => {
      if (this.#follow) element.scrollTop = element.scrollHeight;
      this.#follow = null;
    });
  }
}

function line(settled, tentative, start) {
  const time = create("time", { textContent: start === undefined ? "" : clock(start) });
  const text = create(
    "p",
    { dir: "auto" },
    create("span", { className: "settled" }, settled),
    create("span", { className: "tentative" }, tentative),
  );
  return create("div", { className: "line" }, time, text);
}

function clock(seconds) {
  return `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
}
