"""What the gateway's tests share: the real clients, and audio with a pause in it."""

import base64
import io
import shutil
import tarfile
import wave
from contextlib import contextmanager

import numpy as np
import openai
import riva.client

from support.client_cases import CLIPS, samples_of
from support.deploy_tools import tool
from support.nemo_cases import FIXTURES

CLIP = CLIPS / "en-young-man.wav"
FIRST, SECOND = samples_of("en-young-man").tobytes(), samples_of("fr-conference").tobytes()
PAUSE = np.random.default_rng(0).integers(-3, 4, 32_000, dtype=np.int16).tobytes()
SPEECH = FIRST + PAUSE + SECOND


def wav(samples, channels=1):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((channels, 2, 16_000, 0, "NONE", ""))
        writer.writeframes(samples)
    return file.getvalue()


def two_checkpoint_repository(folder):
    """`unified`, and `cached-prompt` under the prefix hr_, both as an earlier release exported them."""
    with tarfile.open(FIXTURES / "format-1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return shutil.copytree(folder / "cached-prompt-torch", folder / "unified-onnx", dirs_exist_ok=True)


def pieces(audio, size=3001):
    return [audio[start : start + size] for start in range(0, len(audio), size)]


def streamed_segments(sdk, audio, **options):
    segments = [segment for update in sdk.transcribe_stream([audio], **options) for segment in update.segments]
    assert segments
    return segments


def streamed_text(sdk, audio, **options):
    return " ".join(segment.text for segment in streamed_segments(sdk, audio, **options))


def openai_client(gateway, key="unused"):
    """It checks every answer against OpenAI's published types."""
    url = f"{gateway.http_url}/v1"
    return openai.OpenAI(base_url=url, api_key=key, max_retries=0, timeout=60, _strict_response_validation=True)


@contextmanager
def chromium_hearing(file):
    """A headless browser whose microphone plays a WAV file in a loop."""
    from playwright.sync_api import sync_playwright  # the voice agents' environment lacks it

    chromium = tool("chromium", "chromium-browser", "google-chrome")
    microphone = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=[*microphone, f"--use-file-for-fake-audio-capture={file}", "--disable-gpu"]
        )
        yield browser
        browser.close()


def riva_client(gateway, key=None):
    metadata = [["authorization", f"Bearer {key}"]] if key else None
    return riva.client.ASRService(riva.client.Auth(uri=gateway.riva_url, metadata_args=metadata))


def configure(connection, **settings):
    connection.session.update(session={"type": "transcription", "audio": {"input": settings}})


def append(connection, audio):
    for piece in pieces(audio):
        connection.input_audio_buffer.append(audio=base64.b64encode(piece).decode())
