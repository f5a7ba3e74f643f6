import { Gateway } from "./gateway.js";
import { openMicrophone } from "./microphone.js";
import { Pane } from "./pane.js";

const FILE_PIECE_BYTES = 1 << 20;

const $ = (id) => document.getElementById(id);
const speech = new Pane($("speech"));
const translation = new Pane($("translation"));

let gateway, choices;
let busy = false;
let heard = { name: "", segments: [] }; // what the subtitles are made from

async function connect() {
  gateway = new Gateway($("key").value.trim());
  try {
    choices = await (await gateway.post("choices")).json();
  } catch (error) {
    const needsKey = error.status === 401;
    $("key-form").hidden = !needsKey;
    $("status").textContent = needsKey ? "This gateway needs its API key." : "Not connected; reload to try again.";
    showProblem(needsKey ? $("key").value && "The API key is wrong." : error.message);
    return;
  }
  fillPickers();
  $("key-form").hidden = true;
  $("controls").hidden = false;
  $("status").textContent = "Ready.";
  showProblem("");
  setBusy(false);
}

function fillPickers() {
  const { languages = [], latencies_ms = [], latency_ms, translations } = choices;
  // A model without prompts takes any language, and only the translation has a use for it.
  const spoken = languages.length ? languages.filter((code) => code !== "auto") : translations;
  const detects = !languages.length || languages.includes("auto");
  $("language").replaceChildren(...(detects ? [new Option("Automatic", "auto")] : []), ...languageOptions(spoken));
  $("latency").replaceChildren(...latencies_ms.map((ms) => new Option(`${ms} ms`, ms, false, ms === latency_ms)));
  $("target").replaceChildren(new Option("Off", ""), ...languageOptions(translations));
  $("target-label").hidden = !translations.length;
}

function languageOptions(codes) {
  const names = new Intl.DisplayNames("en", { type: "language", languageDisplay: "standard" });
  const name = (code) => (/^[a-z]{2,3}(-[a-z]{2})?$/i.test(code) ? names.of(code) : code);
  return codes.map((code) => new Option(name(code), code)).sort((a, b) => a.text.localeCompare(b.text));
}

async function record() {
  const microphone = await openMicrophone();
  const abort = new AbortController();
  $("stop").onclick = () => {
    $("status").textContent = "Finishing…";
    microphone.stop();
    $("stop").onclick = () => abort.abort(); // for one who will not wait for the last words
  };
  const request = { sample_rate: microphone.sampleRate, latency_ms: Number($("latency").value) };
  $("status").textContent = "Listening. Grey words may still change.";
  await caption("captions", request, microphone.start, abort.signal).finally(microphone.close);
}

async function upload(file) {
  if (file.size > choices.max_upload_bytes) {
    throw new Error(`${file.name} is over the gateway's limit of ${choices.max_upload_bytes / 1e6} MB.`);
  }
  const abort = new AbortController();
  $("stop").onclick = () => abort.abort();
  $("status").textContent = `Transcribing ${file.name}…`;
  const sendFile = (send) => {
    for (let at = 0; at < file.size; at += FILE_PIECE_BYTES) send(file.slice(at, at + FILE_PIECE_BYTES));
    send(new Uint8Array());
  };
  await caption(file.name.replace(/\.\w+$/, ""), {}, sendFile, abort.signal);
}

async function caption(name, request, sendAudio, signal) {
  heard = { name, segments: [] };
  speech.clear();
  translation.clear();
  $("translation").hidden = !$("target").value;
  let translated = ""; // committed, of the open utterance

  function show(event) {
    if (event.type === "speech") {
      heard.segments.push(...event.segments);
      speech.show(event.segments, event.open, event.tentative);
    } else {
      translated = event.segments.length ? "" : translated + event.delta;
      translation.show(event.segments, translated, event.tentative);
      if (event.problem) showProblem(`Some speech was not translated: ${event.problem}`);
    }
  }

  const pickers = { language: $("language").value, translate_to: $("target").value };
  $("stop").disabled = false;
  await gateway.caption({ ...request, ...pickers }, sendAudio, show, signal);
  $("status").textContent = signal.aborted ? "Stopped." : heard.segments.length ? "Done." : "Done: no speech was heard.";
}

async function run(job) {
  if (busy || !choices) return;
  showProblem("");
  setBusy(true);
  try {
    await job();
  } catch (error) {
    showProblem(error.message);
    $("status").textContent = "Stopped.";
  }
  setBusy(false);
}

function setBusy(value) {
  busy = value;
  document.body.classList.toggle("busy", busy);
  $("record").hidden = $("choose").disabled = $("pickers").disabled = busy;
  $("record").disabled = !choices.latencies_ms;
  $("stop").hidden = !busy;
  $("stop").disabled = true; // until there is something to stop
  $("srt").disabled = $("vtt").disabled = busy || !heard.segments.length;
}

function showProblem(text) {
  $("problem").textContent = text;
  $("problem").hidden = !text;
}

async function download(format) {
  const text = await (await gateway.post(format, { segments: heard.segments })).text();
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: `${heard.name}.${format}` }).click();
  URL.revokeObjectURL(href);
}

$("key-form").onsubmit = (event) => {
  event.preventDefault();
  connect();
};
$("record").onclick = () => run(record);
$("choose").onclick = () => $("file").click();
$("file").onchange = () => {
  const [file] = $("file").files;
  $("file").value = ""; // so that the same file can be chosen again
  if (file) run(() => upload(file));
};
for (const format of ["srt", "vtt"]) {
  $(format).onclick = () => download(format).catch((error) => showProblem(error.message));
}
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dropping", !busy);
};
document.ondragleave = () => document.body.classList.remove("dropping");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dropping");
  const [file] = event.dataTransfer.files;
  if (file) run(() => upload(file));
};

connect();
