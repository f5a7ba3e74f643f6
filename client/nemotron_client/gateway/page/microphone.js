// The microphone as packets of pcm_s16le, at the device's own rate: the server resamples.

const ADVICE = {
  NotAllowedError: "This page may not use the microphone. Allow it beside the address bar, then start again.",
  NotFoundError: "No microphone was found. Connect one, then start again.",
  NotReadableError: "The microphone could not be opened. Close any other program that uses it, then start again.",
};

// `warn` is told if the microphone is unplugged. What it had recorded is still sent.
export async function openMicrophone(signal, warn) {
  if (!navigator.mediaDevices) {
    throw new Error("Browsers allow the microphone only on localhost or over HTTPS. Use such an address, or a file.");
  }
  const context = new AudioContext();
  let media;
  const close = () => {
    for (const track of media?.getTracks() ?? []) track.stop();
    if (context.state !== "closed") context.close();
  };
  try {
    await context.audioWorklet.addModule(new URL("packets.js", import.meta.url));
    signal.throwIfAborted();
    // The browser's clean-up is made for calls: it would erase speech that is playing on this machine's speakers.
    const audio = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
    const granted = navigator.mediaDevices.getUserMedia({ audio }).then((stream) => {
      media = stream;
      if (signal.aborted) close(); // it was allowed after Stop
    });
    await Promise.race([granted, new Promise((_, reject) => signal.addEventListener("abort", reject))]);
  } catch (error) {
    close();
    throw new Error(ADVICE[error.name] ?? `The microphone could not be opened: ${error.message}`);
  }
  const packets = new AudioWorkletNode(context, "packets", {
    numberOfOutputs: 0,
    channelCount: 1,
    channelCountMode: "explicit",
  });
  // Packets wait in the port until `start`, so nothing that is said while the page connects is lost.
  context.createMediaStreamSource(media).connect(packets);
  const stop = () => packets.port.postMessage("stop");
  media.getTracks()[0].onended = () => {
    warn("The microphone was disconnected. Connect it, then start again.");
    stop();
  };
  return {
    sampleRate: context.sampleRate,
    stop, // the last packet, an empty one, then follows what has been recorded
    close,
    start(send) {
      packets.port.onmessage = ({ data }) => {
        send(data);
        if (!data.length) close();
      };
    },
  };
}
