// The two ways to give the page a file: its button, and dropping one anywhere.

import { $, onPress } from "./dom.js";

export function onFile(take) {
  const dropping = (over) => document.body.classList.toggle("dropping", over);
  onPress($("choose"), () => $("file").click());
  $("file").onchange = () => {
    const [file] = $("file").files;
    $("file").value = ""; // so that the same file can be chosen again
    if (file) take(file);
  };
  document.ondragover = (event) => {
    event.preventDefault();
    dropping(true);
  };
  document.ondragleave = () => dropping(false);
  document.ondrop = (event) => {
    event.preventDefault();
    dropping(false);
    if (event.dataTransfer.files.length) take(...event.dataTransfer.files);
  };
}
