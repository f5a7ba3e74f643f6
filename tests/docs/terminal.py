"""A reader's terminal: a folder with the files that the manual names, in which its blocks reach the test's servers."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from nemotron_export.speech import read_clip
from support.audio_files import FORMATS, encoded
from support.client_cases import CLIPS, offline_text, samples_of
from support.deploy_tools import tool
from support.nemo_cases import FIXTURES

CLIP = "en-young-man"
SMALL_MODELS = {
    "nvidia/nemotron-labs-unified-asr-0.6b": str(FIXTURES / "unified.nemo"),
    "iluksic/nemotron-speech-streaming-hr-0.6b": str(FIXTURES / "cached.nemo"),
}
_FREE_PORTS = dict.fromkeys(["port", "riva_port", "http_port", "grpc_port", "metrics_port"], 0)
_POINTED = shlex.join([sys.executable, str(Path(__file__).with_name("pointed.py"))])
_SECONDS = 600


class Terminal:
    def __init__(self, folder, server, gateway, llm):
        self.folder, self.server, self.gateway, self.llm = folder, server, gateway, llm
        self.environment = {"HF_HUB_OFFLINE": "1", "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        shutil.copy(CLIPS / f"{CLIP}.wav", folder / "talk.wav")
        (folder / "talk.pcm").write_bytes(samples_of(CLIP).tobytes())
        for name, format in {"talk.mp3": "mp3", "talk.mp4": "mp4-video"}.items():
            (folder / name).write_bytes(encoded(read_clip(CLIP), FORMATS[format]))
        row = {"audio_filepath": "talk.wav", "lang": "en", "text": offline_text(CLIP, "en")}
        (folder / "test.jsonl").write_text(json.dumps(row) + "\n")

    def read(self, name):
        return (self.folder / name).read_text("utf-8")

    def run(self, block, changes=()):
        """Return what the block prints. `changes` maps text that must be in it to a replacement."""
        with self.opened(block, changes) as process:
            printed, errors = process.communicate(timeout=_SECONDS)
        assert process.returncode == 0, printed + errors
        return printed

    @contextmanager
    def serving(self, block, changes=()):
        """For a block that ends by starting a server: yield its addresses. `printed` is set once it has stopped."""
        with self.opened(block, changes) as process:
            log = ""
            while not (ready := re.search(r"(?m)^ready: .*\n", log)):
                log += (line := process.stderr.readline())
                assert line, log
            yield re.findall(r"\S+:\d+", ready[0])
            os.killpg(process.pid, signal.SIGTERM)
            self.printed = process.communicate(timeout=_SECONDS)[0]

    @contextmanager
    def opened(self, block, changes=()):
        code = self._pointed(block.code, dict(changes))
        if block.language == "python":
            command = [sys.executable, "-c", code]
        else:
            for program in {"curl", "ffmpeg", "openssl"} & set(re.findall(r"\w+", code)):
                tool(program)
            command = ["bash", "-euo", "pipefail", "-c", f'nemotron-asr() {{ {_POINTED} "$@"; }}\n{code}']
        addresses = _FREE_PORTS | {"url": self.server.grpc_url, "http_url": self.server.http_url}
        if "--translate" in code:
            addresses["translate_url"] = self.llm.url
        environment = os.environ | self.environment | {"ADDRESSES": json.dumps(addresses)}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        with subprocess.Popen(command, cwd=self.folder, env=environment, start_new_session=True, **pipes) as process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)

    def _pointed(self, code, changes):
        for old, new in changes.items():
            assert old in code
            code = code.replace(old, new)
        for name, path in SMALL_MODELS.items():
            code = code.replace(name, path)
        ours = {
            "8000": self.server.http_url,
            "8001": self.server.grpc_url,
            "8002": self.server.metrics_url,
            "8080": self.gateway.http_url.removeprefix("http://"),
            "50051": self.gateway.riva_url,
            "8100": f"127.0.0.1:{self.llm.server_port}",
        }
        assert "Client()" not in code, "it would call the default port"
        return re.sub(r"(?:localhost|127\.0\.0\.1):(\d+)", lambda address: ours[address[1]], code)
