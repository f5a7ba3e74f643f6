// A column of captions: finished lines, then one open line whose tentative words may change.

const FOLLOW_PIXELS = 60; // a reader who has scrolled back further than this is left there

export class Pane {
  #element;
  #open = null;
  #follow = null; // decided once a frame, since measuring for each line of a long file would be quadratic

  constructor(element) {
    this.#element = element;
  }

  clear() {
    this.#element.replaceChildren();
    this.#open = null;
  }

  // `finished` holds {text, start}; a translation's lines have no start.
  show(finished, settled, tentative) {
    const element = this.#element;
    if (this.#follow === null) {
      this.#follow = element.scrollHeight - element.scrollTop - element.clientHeight < FOLLOW_PIXELS;
      requestAnimationFrame(() => {
        if (this.#follow) element.scrollTop = element.scrollHeight;
        this.#follow = null;
      });
    }
    this.#open?.remove();
    for (const { text, start } of finished) if (text) element.append(line(text, "", start));
    this.#open = settled || tentative ? element.appendChild(line(settled, tentative)) : null;
    this.#open?.setAttribute("aria-hidden", "true"); // or a screen reader would repeat it at every step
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

function create(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function clock(seconds) {
  return `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
}
