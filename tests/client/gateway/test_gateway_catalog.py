"""A model that is slow to say what it serves. Triton aborts if one is frozen, so the client is a stand-in."""

import asyncio
from dataclasses import dataclass, replace

from nemotron_client import Checkpoint
from nemotron_client.gateway import catalog


@dataclass
class TwoModels:
    stalled: set[str]
    prefix: str = ""

    def with_prefix(self, prefix):
        return replace(self, prefix=prefix)

    async def prefixes(self):
        return {"": ("offline",), "hr_": ("offline",)}

    async def checkpoint(self, mode):
        if self.prefix in self.stalled:
            await asyncio.Event().wait()
        return Checkpoint(f"{self.prefix}checkpoint", None, None, "onnx", "fp32")


def test_a_stalled_model_does_not_hold_up_calls_to_the_others(monkeypatch):
    monkeypatch.setattr(catalog, "_ANSWER_SECONDS", 3600)

    async def ask():
        models = catalog.Catalog(server := TwoModels(set()))
        await models.models()
        server.stalled.add("hr_")
        async with asyncio.timeout(30):
            return [await models.prefix_for(name, "offline") for name in ("whisper-1", "hr_checkpoint")]

    assert asyncio.run(ask()) == ["", "hr_"]
