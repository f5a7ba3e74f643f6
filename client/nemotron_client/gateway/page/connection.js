// Gets the gateway's choices: asks for the API key whenever it is needed, and waits for a server that is away.

import { $ } from "./dom.js";
import { explain, showProblem, showStatus } from "./messages.js";

const RETRY_MS = 3000;

export class Connection {
  #gateway;
  #pickers;
  #onchange;
  #retry;

  constructor(gateway, pickers, onchange) {
    [this.#gateway, this.#pickers, this.#onchange] = [gateway, pickers, onchange];
    $("key-form").onsubmit = (event) => {
      event.preventDefault();
      gateway.key = $("key").value.trim();
      this.connect();
    };
  }

  async connect() {
    clearTimeout(this.#retry);
    try {
      await this.#pickers.load();
    } catch (error) {
      if (error.code === "invalid_api_key") return this.#askForKey();
      showProblem(explain(error), error.message);
      showStatus("Not connected. Trying again…");
      clearTimeout(this.#retry);
      this.#retry = setTimeout(() => this.connect(), RETRY_MS);
      return;
    }
    const typing = $("key-form").contains(document.activeElement);
    $("key-form").hidden = true;
    $("controls").hidden = false;
    showProblem("");
    showStatus("Ready.");
    this.#onchange();
    if (typing) $("record").focus();
  }

  // After a failure. The server may have other models by now, and a refused WebSocket does not tell why.
  async recheck() {
    try {
      await this.#pickers.load();
    } catch (error) {
      if (error.code === "invalid_api_key") this.#askForKey();
    }
    this.#onchange();
  }

  #askForKey() {
    const { key } = this.#gateway;
    const [odd] = key.match(/[^ -~]/u) ?? [];
    const hint = odd ? ` It holds the character ${odd}, which may have come in when it was copied.` : "";
    if ($("key-form").hidden) showProblem(key && "The gateway's API key has changed. Enter the new one.");
    else showProblem(`The API key is wrong.${hint}`);
    showStatus("This gateway needs its API key.");
    $("controls").hidden = true;
    $("key-form").hidden = false;
    $("key").focus();
    $("key").select();
  }
}
