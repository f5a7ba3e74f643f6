// The model, language, latency and translation that are chosen, among those that the gateway offers.

import { $ } from "./dom.js";

const FIELDS = { model: "model", language: "language", latency_ms: "latency", translate_to: "target" };
const SETTLE_MS = 400; // arrow keys pass through every option on their way

export class Pickers {
  choices = null;
  #gateway;
  #wanted;

  // `wanted` are earlier settings, which are chosen again if they are still offered.
  constructor(gateway, wanted, onchange) {
    [this.#gateway, this.#wanted] = [gateway, wanted];
    let timer;
    $("pickers").onchange = ({ target }) => {
      clearTimeout(timer);
      timer = setTimeout(onchange, target.id === "model" ? 0 : SETTLE_MS);
    };
  }

  get settings() {
    if (!this.choices) return this.#wanted;
    return Object.fromEntries(Object.entries(FIELDS).map(([name, id]) => [name, $(id).value || undefined]));
  }

  // Fetches the chosen model's own languages and latencies.
  async load() {
    const { model } = this.settings;
    const choices = await this.#gateway.choices(model);
    if (model === this.settings.model) this.show(choices, this.settings);
  }

  show(choices, settings) {
    this.choices = choices;
    const { models, languages, detects, translations, latencies_ms, latency_ms } = choices;
    // A model without prompts takes any language, and only the translation needs to know it.
    const spoken = languages.length ? languages : translations;
    const options = {
      model: models.map((id) => [id, id.split("/").at(-1)]),
      language: [...(detects ? [["auto", "Automatic"]] : []), ...spoken],
      latency_ms: latencies_ms.map((ms) => [String(ms), `${ms} ms`]),
      translate_to: [["", "Off"], ...translations],
    };
    for (const [name, id] of Object.entries(FIELDS)) {
      const offered = options[name].some(([value]) => value === settings[name]);
      const chosen = offered ? settings[name] : String(latency_ms); // the other pickers start at their first option
      $(id).replaceChildren(...options[name].map(([value, text]) => new Option(text, value, false, value === chosen)));
      $(id).parentElement.hidden = name !== "language" && options[name].length < 2;
    }
    $("note").textContent = note(choices);
  }
}

function note({ languages, translations, latencies_ms }) {
  if (!latencies_ms.length) return "This model is served for files only, so the microphone is off.";
  if (languages.length) return "";
  const reason = "This model cannot be told a language. It recognises the ones it knows by itself.";
  return translations.length ? `${reason} Your choice is for the translation.` : reason;
}
