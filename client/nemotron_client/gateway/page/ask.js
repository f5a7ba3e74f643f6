// A question that must be answered before the page goes on.

import { $, create } from "./dom.js";

// Resolves to the answer that was pressed, or to "" on Escape. The first has the focus, so it must be a harmless one.
export function ask(question, answers) {
  const dialog = $("dialog");
  $("question").textContent = question;
  $("answers").replaceChildren(...answers.map((value) => create("button", { value }, value)));
  dialog.showModal();
  return new Promise((resolve) => {
    $("answers").onsubmit = ({ submitter }) => resolve(submitter.value);
    // A dialog tells of its closing a frame later, by when it may be open with the next question.
    dialog.onclose = () => dialog.open || resolve("");
  });
}
