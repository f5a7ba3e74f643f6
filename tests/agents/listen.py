"""Runs in .venv-agents: `listen.py FRAMEWORK CODE RATE FINALS < PCM` feeds the audio to the `stt` that CODE makes.

It prints, as JSON, the interim and final texts that the framework got, once there are FINALS of the latter.
"""

import asyncio
import json
import sys

PACKET_BYTES, PATIENCE_SECONDS = 960, 60


class Heard:
    def __init__(self, finals):
        self.texts, self.enough, self._finals = {"interim": [], "final": []}, asyncio.Event(), finals

    def add(self, kind, text):
        self.texts[kind].append(text.strip())
        if len(self.texts["final"]) >= self._finals:
            self.enough.set()


def make_stt(code):
    exec(code, names := {})
    return names["stt"]


async def pipecat(code, rate, packets, heard):
    from pipecat.frames import frames
    from pipecat.pipeline.pipeline import Pipeline
    from pipecat.pipeline.worker import PipelineParams, PipelineWorker
    from pipecat.processors.frame_processor import FrameProcessor
    from pipecat.workers.runner import WorkerRunner

    kinds = {frames.InterimTranscriptionFrame: "interim", frames.TranscriptionFrame: "final"}

    class Listener(FrameProcessor):
        async def process_frame(self, frame, direction):
            await super().process_frame(frame, direction)
            if type(frame) in kinds:
                heard.add(kinds[type(frame)], frame.text)
            await self.push_frame(frame, direction)

    stt = make_stt(code)
    pipeline, started = Pipeline([stt, Listener()]), asyncio.Event()
    worker = PipelineWorker(pipeline, params=PipelineParams(audio_in_sample_rate=rate), enable_rtvi=False)
    worker.add_event_handler("on_pipeline_started", lambda *_: started.set())

    async def speak():
        await started.wait()
        while not getattr(stt, "_session_ready", True):  # the Realtime plugin sends its settings after it has started
            await asyncio.sleep(0.01)
        await worker.queue_frame(frames.VADUserStartedSpeakingFrame())
        for packet in packets:
            await worker.queue_frame(frames.InputAudioRawFrame(packet, rate, 1))
        await worker.queue_frame(frames.VADUserStoppedSpeakingFrame())
        await heard.enough.wait()
        await worker.queue_frame(frames.EndFrame())

    await (runner := WorkerRunner()).add_workers(worker)
    await asyncio.gather(runner.run(), speak())


async def livekit(code, rate, packets, heard):
    from livekit import rtc
    from livekit.agents import utils
    from livekit.agents.stt import SpeechEventType

    kinds = {SpeechEventType.INTERIM_TRANSCRIPT: "interim", SpeechEventType.FINAL_TRANSCRIPT: "final"}
    async with utils.http_context.open(), make_stt(code).stream() as stream:
        for packet in packets:
            stream.push_frame(rtc.AudioFrame(packet, rate, 1, len(packet) // 2))
        async for event in stream:
            if event.type in kinds:
                heard.add(kinds[event.type], event.alternatives[0].text)
            if heard.enough.is_set():
                break


async def main(framework, code, rate, finals):
    audio, heard = sys.stdin.buffer.read(), Heard(int(finals))
    packets = [audio[start : start + PACKET_BYTES] for start in range(0, len(audio), PACKET_BYTES)]
    try:
        await asyncio.wait_for(
            {"pipecat": pipecat, "livekit": livekit}[framework](code, int(rate), packets, heard), PATIENCE_SECONDS
        )
    finally:
        print(json.dumps(heard.texts))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
