// Connects the page's controls to its parts, and runs one job at a time: the microphone or a file.

import { ask } from "./ask.js";
import { Connection } from "./connection.js";
import { $, enable, onPress } from "./dom.js";
import { onFile } from "./files.js";
import { Gateway, GatewayError } from "./gateway.js";
import { keepOnLeaving, kept } from "./keeping.js";
import { Live } from "./live.js";
import { explain, showProblem, showStatus } from "./messages.js";
import { openMicrophone } from "./microphone.js";
import { Pickers } from "./pickers.js";
import { RecordButton } from "./record-button.js";
import { saveSubtitles } from "./subtitles.js";
import { Transcript } from "./transcript.js";
import { upload } from "./upload.js";

const earlier = kept();
const gateway = new Gateway();
const pickers = new Pickers(gateway, earlier?.settings ?? {}, () => (changes = changes.then(applySettings)));
const connection = new Connection(gateway, pickers, showControls);
const transcript = new Transcript($("speech"), $("translation"), ({ problem }) => {
  if (problem) showProblem("Some speech was not translated. Check that the translation server is running.", problem);
  showControls();
});
const button = new RecordButton($("record"), (state) => (state === "idle" ? run(record) : stop()));

let job = null; // {abort}, and for the microphone also {microphone, live, inUse, finishing}
let changes = Promise.resolve(); // of the settings, one at a time

async function run(work, failure = "") {
  const abort = new AbortController();
  job = { abort };
  showProblem("");
  showControls();
  try {
    const before = transcript.lines.at(-1);
    await work(abort.signal);
    showStatus(transcript.lines.at(-1) === before ? "Done: no speech was heard." : "Done.");
  } catch (error) {
    showStatus(transcript.empty ? "Stopped." : "Stopped. The text so far is kept.");
    if (!abort.signal.aborted) showProblem(failure + explain(error), error.message);
    if (error instanceof GatewayError) connection.recheck();
  }
  abort.abort();
  job = null;
  showControls();
}

async function record(signal) {
  showStatus("Waiting for the microphone. Your browser may ask you to allow it.");
  const microphone = await openMicrophone(signal, showProblem);
  const live = new Live(gateway, transcript, microphone, signal);
  Object.assign(job, { microphone, live, inUse: [pickers.choices, pickers.settings] });
  await live.run(pickers.settings);
}

function stop() {
  if (!job.microphone || job.finishing) return job.abort.abort();
  job.finishing = true;
  job.microphone.stop();
  showControls();
}

async function applySettings() {
  let current = job;
  try {
    if (pickers.settings.model !== pickers.choices.model) await pickers.load();
    current = job;
    const chosen = [pickers.choices, pickers.settings];
    if (current?.live && JSON.stringify(chosen[1]) !== JSON.stringify(current.inUse[1])) {
      await current.live.change(chosen[1]);
      current.inUse = chosen;
      showProblem("");
    }
  } catch (error) {
    if (current?.abort.signal.aborted) return;
    pickers.show(...(current?.inUse ?? [pickers.choices, { ...pickers.settings, model: pickers.choices.model }]));
    showProblem(`The settings were not changed. ${explain(error)}`, error.message);
    if (error.code === "invalid_api_key") connection.recheck();
  }
  showControls();
}

async function openFile(file, ...others) {
  if ($("controls").hidden || $("dialog").open) return;
  if (others.length) return showProblem(`${others.length + 1} files were dropped. Drop one at a time.`);
  if (job) return showProblem(`${file.name} was not opened. Press Stop first, then open it again.`);
  const limit = pickers.choices.max_upload_bytes;
  if (file.size > limit) {
    return showProblem(`${file.name} is over the gateway's limit of ${limit / 1e6} MB. Compress it, or split it.`);
  }
  const question =
    `The page already has text. Add ${file.name} below it, or replace it? ` +
    "Subtitles match the file's times only if you replace it.";
  const answer = transcript.empty ? "Add below" : await ask(question, ["Add below", "Replace", "Cancel"]);
  if (!answer || answer === "Cancel") return;
  await run((signal) => {
    showStatus(`Transcribing ${file.name}…`);
    return upload(gateway, transcript, file, pickers.settings, answer === "Replace", signal);
  }, `${file.name} was not transcribed. `);
}

function showControls() {
  const state = job ? (job.finishing ? "finishing" : "running") : "idle";
  button.show(state, Boolean(job || pickers.choices?.latencies_ms.length));
  enable($("choose"), !job);
  enable($("clear"), !job && !transcript.empty);
  for (const format of ["srt", "vtt"]) enable($(format), !transcript.empty);
  $("translation").hidden = !(pickers.settings.translate_to || transcript.translated);
  document.body.classList.toggle("busy", Boolean(job));
}

onFile(openFile);
for (const format of ["srt", "vtt"]) {
  onPress($(format), () => {
    saveSubtitles(transcript, format);
    transcript.unsaved = false;
  });
}
onPress($("clear"), async () => {
  if ((await ask("Clear all the text on the page?", ["Keep it", "Clear it"])) === "Clear it") transcript.clear();
  showControls();
});

if (earlier) transcript.restore(earlier.transcript);
keepOnLeaving(transcript, pickers);
showControls();
connection.connect();
