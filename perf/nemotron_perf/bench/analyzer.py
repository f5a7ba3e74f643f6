"""Runs perf_analyzer at one level of load, on real audio."""

import base64
import csv
import json
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from nemotron_client.protocol.errors import AsrError, InvalidArgumentError
from nemotron_perf.bench.results import Row
from nemotron_perf.load.target import Target

_WINDOWS = 3  # the fewest that it accepts
_WINDOW_STRETCH = 1.2  # it measures for this much longer than the interval that it is given
_GRACE_SECONDS = 300  # to read its input and drain; it hangs for ever if the server dies


class Analyzer:
    """`inputs` are recordings, or for sequences a list of chunks each."""

    def __init__(
        self, target: Target, model: str, inputs: Sequence[bytes | list[bytes]], seconds: float, scratch: Path
    ) -> None:
        self._seconds, self._figures = seconds, scratch / "figures.csv"
        steps = [_step(item) if isinstance(item, bytes) else [_step(chunk) for chunk in item] for item in inputs]
        (scratch / "inputs.json").write_text(json.dumps({"data": steps}))
        self._command = [
            *(
                _program(),
                "-m",
                target.prefix + model,
                "-f",
                str(self._figures),
                f"--input-data={scratch / 'inputs.json'}",
            ),
            f"--measurement-interval={round(1000 * seconds / _WINDOWS / _WINDOW_STRETCH)}",
            # Any three windows count as stable: clips differ in length, and an overloaded level never settles.
            "--stability-percentage=100000",
            *_credentials(target),
        ]

    def measure(self, protocol: str, url: str, *load: str) -> Row:
        """Return requests a second and their latency, or else the error."""
        self._figures.unlink(missing_ok=True)
        try:
            done = subprocess.run(
                [*self._command, "-i", protocol, "-u", url, *load],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=self._seconds + _GRACE_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return {"error": "perf_analyzer did not end; is the server still running?"}
        if done.returncode or not self._figures.exists():
            lines = done.stdout.strip().splitlines() or [f"perf_analyzer ended with status {done.returncode}"]
            if "No valid requests" in done.stdout:
                return {"error": "no request was answered within a window; raise --seconds"}
            return {"error": next((line for line in lines if "error" in line.lower()), lines[-1]).strip()}
        with self._figures.open() as file:
            figures = next(csv.DictReader(file))
        latencies = {f"p{rank}_ms": float(figures[f"p{rank} latency"]) / 1000 for rank in (50, 95, 99)}
        return {"requests_per_second": float(figures["Inferences/Second"])} | latencies


def analyzer_version() -> str:
    done = subprocess.run([_program(), "--version"], capture_output=True, text=True, check=False)
    return (done.stdout + done.stderr).strip().partition("\n")[0]


def _program() -> str:
    name = "perf_analyzer"
    if program := shutil.which(name, path=Path(sys.executable).parent) or shutil.which(name):
        return program
    raise AsrError(
        f"{name} is not on PATH; run make setup, or pip install perf-analyzer, or use NVIDIA's SDK container"
    )


def _credentials(target: Target) -> list[str]:
    flags = [word for name, value in target.headers.items() for word in ("-H", f"{name.lower()}:{value}")]
    if not (tls := target.tls):
        return flags
    if tls.server_name:
        raise InvalidArgumentError("perf_analyzer has no --server-name; put the name on the certificate in --url")
    files = {
        ("grpc-root-certifications", "https-ca-certificates"): tls.ca,
        ("grpc-certificate-chain", "https-client-certificate"): tls.certificate,
        ("grpc-private-key", "https-private-key"): tls.key or tls.certificate,
    }
    given = (f"--ssl-{name}-file={path}" for names, path in files.items() if path for name in names)
    return [*flags, "--ssl-grpc-use-ssl", *given]


def _step(audio: bytes) -> dict[str, object]:
    return {"AUDIO": {"b64": base64.b64encode(audio).decode(), "shape": [len(audio)]}}
