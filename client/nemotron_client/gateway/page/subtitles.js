// Saves subtitles without the gateway, which has sent each line already broken into cues.

import { create } from "./dom.js";

const LEAST_SECONDS = 0.08; // as in subtitles/formats.py
const ENTITIES = { "&": "&amp;", "<": "&lt;", ">": "&gt;" };
const FORMATS = {
  srt: (cues) => cues.map((cue, index) => `${index + 1}\n${span(cue, ",")}\n${cue.text}\n\n`),
  vtt: (cues) => [
    "WEBVTT\n\n",
    ...cues.map((cue) => `${span(cue, ".")}\n${cue.text.replace(/[&<>]/g, (mark) => ENTITIES[mark])}\n\n`),
  ],
};

export function saveSubtitles({ lines, name }, format) {
  const href = URL.createObjectURL(new Blob(FORMATS[format](inTurn(lines)), { type: "application/octet-stream" }));
  create("a", { href, download: `${name}.${format}` }).click();
  URL.revokeObjectURL(href);
}

// A line's last cue was timed before the next line was known, and must give way to it.
function inTurn(lines) {
  const cues = [];
  for (const [earliest, end, text] of lines.flatMap((line) => line.cues)) {
    const last = cues.at(-1);
    const start = last ? Math.max(earliest, last.start + LEAST_SECONDS) : earliest;
    if (last) last.end = Math.min(last.end, start);
    cues.push({ start, end: Math.max(end, start + LEAST_SECONDS), text });
  }
  return cues;
}

function span({ start, end }, decimalMark) {
  const clock = (seconds) => {
    const ms = Math.round(seconds * 1000);
    const hours = String(Math.floor(ms / 3_600_000)).padStart(2, "0");
    return hours + new Date(ms).toISOString().slice(13, 23).replace(".", decimalMark); // :MM:SS.mmm
  };
  return `${clock(start)} --> ${clock(end)}`;
}
