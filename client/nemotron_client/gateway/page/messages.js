// What the page says: its status, and each problem with what to do about it.

import { $, create } from "./dom.js";
import { GatewayError } from "./gateway.js";

const BUSY = "The speech server is busy with other people's audio. Try again in a moment.";
// By the error's reason, or else its code.
const ADVICE = {
  streams_full: BUSY,
  queue_full: BUSY,
  silent: "The speech server has stopped answering. Try again, and if this goes on, restart it.",
  unknown_model: "The speech server has not loaded this model. Choose another, or try again once it is loaded.",
  unreachable: "There is no connection to the gateway. Check your network and that it is running, then try again.",
  service_unavailable: "The speech server is not available: it may be stopped, restarting or full. Try again soon.",
  origin_not_allowed: "The gateway refuses this page's address. Open it at localhost, or see its --allow-origin.",
  internal_error: "The speech server failed. Try again, and if this goes on, look at its log.",
};

export function explain(error) {
  if (!(error instanceof GatewayError)) return error.message;
  const advice = ADVICE[error.reason] ?? ADVICE[error.code];
  if (advice) return advice;
  // What follows the semicolon is advice for a programmer, and a parenthesis holds a decoder's own words.
  const cause = error.message.replace(/;.*| \(.*\)(?=;)/gs, "").replace(/^./, (first) => first.toUpperCase());
  return `${cause}. ${error.accepted ? "Try another recording." : "Choose other settings."}`;
}

// `cause` is the text for whoever runs the server, and stays folded.
export function showProblem(advice, cause = "") {
  $("problem").hidden = !advice;
  if ($("advice").textContent !== advice) $("advice").textContent = advice; // or a screen reader would repeat it
  $("details").hidden = !cause || advice.includes(cause);
  $("cause").textContent = cause;
}

// A status with `seconds` is a warning. They change all the time, so screen readers are spared them.
export function showStatus(text, seconds) {
  const status = $("status");
  if (status.firstChild.textContent !== text) status.replaceChildren(text, create("span", { ariaHidden: "true" }));
  status.querySelector("span")?.replaceChildren(seconds ? ` (${Math.round(seconds)} s)` : "");
  status.classList.toggle("warning", Boolean(seconds));
}
