// All the text on the page. It has a part for each call to the gateway, and only `clear` takes any away.

import { Pane } from "./pane.js";

export class Transcript {
  unsaved = false;
  #parts = [];
  #panes;
  #onchange;

  // `onchange` is given each event of the gateway's.
  constructor(speech, translation, onchange) {
    this.#panes = [new Pane(speech), new Pane(translation)];
    this.#onchange = onchange;
  }

  get empty() {
    return !this.#parts.some((part) => part.hasText);
  }

  get translated() {
    return this.#parts.some(({ data }) => data.translations.length);
  }

  // In seconds. Whatever is heard next starts here.
  get end() {
    return Math.max(0, ...this.#parts.map((part) => (part.hasText ? part.data.end : 0)));
  }

  get lines() {
    return this.#parts.flatMap((part) => part.toJSON().lines);
  }

  // For a download: that of the file, if all the text is of one.
  get name() {
    const [first, second] = this.#parts.filter((part) => part.hasText);
    return (!second && first?.data.file.replace(/\.\w+$/, "")) || "captions";
  }

  // `file` is "" for the microphone.
  add(file, origin, earlier = { lines: [], translations: [], end: origin }) {
    const before = this.#parts.findLast((part) => part.hasText)?.data.file;
    const heading = file || (before ? "Microphone" : "");
    const [speech, translation] = this.#panes.map((pane) => pane.add(heading));
    const part = new Part({ ...earlier, file, origin }, speech, translation, (event) => {
      this.unsaved ||= Boolean(event.segments.length || event.open || event.tentative);
      this.#onchange(event);
    });
    this.#parts.push(part);
    return part;
  }

  clear() {
    this.#parts = [];
    this.unsaved = false;
    for (const pane of this.#panes) pane.clear();
  }

  toJSON() {
    return { unsaved: this.unsaved, parts: this.#parts.filter((part) => part.hasText) };
  }

  restore({ unsaved, parts }) {
    for (const part of parts) this.add(part.file, part.origin, part);
    this.unsaved = unsaved;
  }
}

class Part {
  #showSpeech;
  #showTranslation;
  #onchange;
  #openLines = []; // one or none, as it would be kept if no more came
  #openTranslations = [];
  #committed = ""; // of the open translation

  constructor(data, showSpeech, showTranslation, onchange) {
    this.data = data; // what is kept through a reload
    [this.#showSpeech, this.#showTranslation, this.#onchange] = [showSpeech, showTranslation, onchange];
    showSpeech(data.lines);
    showTranslation(data.translations);
  }

  get hasText() {
    return this.data.lines.length + this.#openLines.length > 0;
  }

  take(event) {
    if (event.type === "speech") {
      const lines = event.segments.map((segment) => this.#line(segment));
      this.data.lines.push(...lines);
      this.data.end = this.data.origin + event.audio_end;
      this.#openLines = event.open_line ? [this.#line(event.open_line)] : [];
      this.#showSpeech(lines, event.open, event.tentative);
    } else {
      const lines = event.segments.map(({ text }) => ({ text }));
      this.data.translations.push(...lines);
      this.#committed = lines.length ? "" : this.#committed + event.delta;
      const text = this.#committed + event.tentative;
      this.#openTranslations = text ? [{ text }] : [];
      this.#showTranslation(lines, this.#committed, event.tentative);
    }
    this.#onchange(event);
  }

  // If the call was cut off, its open lines stay as they last stood.
  close() {
    this.#showSpeech(this.#openLines);
    this.#showTranslation(this.#openTranslations);
    this.data = this.toJSON();
    [this.#openLines, this.#openTranslations] = [[], []];
  }

  toJSON() {
    const lines = this.data.lines.concat(this.#openLines);
    return { ...this.data, lines, translations: this.data.translations.concat(this.#openTranslations) };
  }

  #line({ text, start, cues }) {
    const { origin } = this.data;
    return { text, start: origin + start, cues: cues.map(([from, to, cue]) => [origin + from, origin + to, cue]) };
  }
}
