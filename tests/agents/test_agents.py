"""Pipecat and LiveKit, unchanged, run the examples of docs/voice-agents.md. `make test-agents` installs them."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from support.client_cases import ROOT
from support.gateway_cases import FIRST, PAUSE, SECOND

pytestmark = pytest.mark.agents

EXAMPLES = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/voice-agents.md").read_text())
TURNS = 2 * (FIRST + 3 * PAUSE + SECOND + 6 * PAUSE)


def listen(gateway, framework, plugin, rate, finals):
    """`rate` is the plugin's own, so that it resamples nothing and the text can be compared exactly."""
    (example,) = (code for code in EXAMPLES if code.startswith(f"from {framework}") and plugin in code)
    code = example.replace("localhost:50051", gateway.riva_url)
    code = code.replace("localhost:8080", gateway.http_url.removeprefix("http://"))
    assert code != example, "without an address, the plugin would call its maker's service"
    command = [ROOT / ".venv-agents/bin/python", Path(__file__).with_name("listen.py"), framework, code]
    done = subprocess.run([*command, str(rate), str(finals)], input=TURNS, capture_output=True, timeout=180)
    assert done.returncode == 0, done.stdout.decode() + done.stderr.decode()[-4000:]
    heard = json.loads(done.stdout.splitlines()[-1])
    assert any(heard["interim"])
    return heard["final"]


@pytest.mark.parametrize(
    ("framework", "plugin", "defaults"),
    [
        ("pipecat", "nvidia", {"sample_rate": 16_000, "language": "en-US", "endpoint_ms": 320}),
        ("livekit", "nvidia", {"sample_rate": 16_000, "language": "en-US"}),
        ("livekit", "openai", {"sample_rate": 24_000, "language": "en", "endpoint_ms": 350}),
    ],
)
def test_the_turns_are_the_sdks_segments(gateway, sdk, framework, plugin, defaults):
    """An agent's stream does not end, so only the segments that close by themselves count."""
    updates = sdk.transcribe_stream([TURNS], **defaults)
    expected = [segment.text for update in updates if not update.final for segment in update.segments]
    assert len(expected) > 1
    assert listen(gateway, framework, plugin, defaults["sample_rate"], len(expected)) == expected


def test_pipecat_ends_a_realtime_turn_itself(gateway, sdk):
    expected = "".join(update.delta for update in sdk.transcribe_stream([TURNS], sample_rate=24_000, language="en"))
    assert listen(gateway, "pipecat", "openai", 24_000, finals=1) == [expected]
