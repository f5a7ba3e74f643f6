"""A model that is slow to say what it serves. Triton aborts if one is frozen, so the client is a stand-in."""

import asyncio
from dataclasses import dataclass, field, replace

import pytest

from nemotron_client import Checkpoint, UnavailableError
from nemotron_client.gateway import catalog, description


@dataclass
class TwoModels:
    stalled: set[str]
    prefix: str = ""
    names: dict[str, str] = field(default_factory=lambda: {"": "checkpoint", "hr_": "hr_checkpoint"})
    asked: list[str] = field(default_factory=list)
    release: asyncio.Event = field(default_factory=asyncio.Event)

    def with_prefix(self, prefix):
        return replace(self, prefix=prefix)

    async def prefixes(self):
        return {"": ("offline",), "hr_": ("offline",)}

    async def checkpoint(self, mode):
        self.asked.append(self.prefix)
        if self.prefix in self.stalled:
            await self.release.wait()
        return Checkpoint(self.names[self.prefix], None, None, "onnx", "fp32")


def test_a_stalled_model_does_not_hold_up_calls_to_the_others(monkeypatch):
    monkeypatch.setattr(description, "ANSWER_SECONDS", 3600)

    async def ask():
        models = catalog.Catalog(server := TwoModels(set()))
        await models.models()
        server.stalled.add("hr_")
        async with asyncio.timeout(30):
            return [await models.prefix_for(name, "offline") for name in ("whisper-1", "hr_checkpoint")]

    assert asyncio.run(ask()) == ["", "hr_"]


def test_a_model_that_has_never_answered_fails_only_the_names_that_may_be_its_own(monkeypatch):
    monkeypatch.setattr(description, "ANSWER_SECONDS", 0.01)

    async def ask():
        models = catalog.Catalog(server := TwoModels({"hr_"}))
        assert [(model.id, bool(model.checkpoint)) for model in await models.models()] == [
            ("checkpoint", True),
            ("hr_asr", False),
        ]
        monkeypatch.setattr(description, "ANSWER_SECONDS", 3600)  # it is not waited for a second time
        for name in ("checkpoint", "whisper-1", "nemotron-asr"):
            assert await models.prefix_for(name, "offline") == ""
        with pytest.raises(UnavailableError, match="hr_asr_offline has not said"):
            await models.prefix_for("tuned", "offline")
        assert server.asked.count("hr_") == 2  # or its queue would grow with every call

    asyncio.run(asyncio.wait_for(ask(), 60))


def test_a_late_answer_counts_for_the_next_call(monkeypatch):
    monkeypatch.setattr(description, "ANSWER_SECONDS", 3600)

    async def ask():
        models = catalog.Catalog(server := TwoModels(set()))
        await models.models()
        server.names["hr_"] = "retrained"
        server.stalled.add("hr_")
        models.models.expire()
        assert (await models.models())[1].id == "hr_checkpoint"
        server.release.set()
        server.release.clear()  # every question is answered late
        return await models.prefix_for("retrained", "offline")

    assert asyncio.run(ask()) == "hr_"
