// The microphone as packets of pcm_s16le, at the device's own rate: the server resamples.

export async function openMicrophone() {
  if (!navigator.mediaDevices) throw new Error("Browsers allow the microphone only on localhost or over HTTPS.");
  const context = new AudioContext();
  let media;
  const close = () => {
    for (const track of media?.getTracks() ?? []) track.stop();
    if (context.state !== "closed") context.close();
  };
  try {
    await context.audioWorklet.addModule(new URL("packets.js", import.meta.url));
    // The browser's clean-up is made for calls: it would erase speech that is playing on this machine's speakers.
    const audio = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
    media = await navigator.mediaDevices.getUserMedia({ audio });
  } catch (error) {
    close();
    throw new Error(`The microphone could not be opened: ${error.message}`);
  }
  const packets = new AudioWorkletNode(context, "packets", {
    numberOfOutputs: 0,
    channelCount: 1,
    channelCountMode: "explicit",
  });
  // Packets wait in the port until `start`, so nothing that is said while the page connects is lost.
  context.createMediaStreamSource(media).connect(packets);
  const stop = () => packets.port.postMessage("stop");
  media.getTracks()[0].onended = stop; // unplugged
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
