"""Every command block of the manual is run here, or listed in not_run.py. `make test-docs` runs the slow ones."""

import json
import re
import shutil
import ssl
import tarfile
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import psutil
import pytest
from manual import BLOCKS, find
from not_run import NOT_RUN
from terminal import CLIP, SMALL_MODELS, Terminal

from nemotron_client import Client, Reason, UnavailableError
from nemotron_client.subtitles.formats import to_srt
from nemotron_server.bundle.migration import needs_migration
from nemotron_server.launcher import Server, drain
from support.client_cases import ROOT, offline_text, request_counts, samples_of
from support.deploy_tools import make_certificate, wait_for
from support.nemo_cases import FIXTURES

slow = pytest.mark.slow_docs
RUN = []


def runs(page, **snippets):
    """Give a test these blocks as its arguments, each named by a snippet that only it holds, and count them as run."""
    RUN.extend((page, snippet) for snippet in snippets.values())
    blocks = tuple(find(page, snippet) for snippet in snippets.values())
    return pytest.mark.parametrize(list(snippets), [blocks], ids=[page])


def test_every_command_block_is_run_or_accounted_for():
    commands = [block for block in BLOCKS if block.language not in ("text", "json")]
    assert {block.language for block in commands} == {"sh", "python"}, "label each block: sh, python, text or json"
    accounted = [find(page, snippet) for page, snippet in [*RUN, *NOT_RUN]]
    assert [block for block in commands if accounted.count(block) != 1] == [], "run these, or list them in not_run.py"


@pytest.fixture
def terminal(tmp_path, server, gateway, gateway_llm):
    return Terminal(tmp_path, server("unified"), gateway, gateway_llm)


@pytest.fixture
def heard(sdk, terminal):
    return lambda name, **options: sdk.transcribe(terminal.folder / name, **options)


def streamed(client, **options):
    text = "".join(update.delta for update in client.transcribe_stream([samples_of(CLIP)], **options))
    assert text
    return text


def fetched(url, **keywords):
    with urlopen(url, timeout=60, **keywords) as answer:
        return answer.read().decode()


@slow
@runs("README", block="nemotron-asr serve")
def test_export_and_serve(terminal, block):
    with terminal.serving(block) as (grpc_url, *_), Client(grpc_url) as client:
        assert client.transcribe(terminal.folder / "talk.wav").text == offline_text(CLIP)


@runs("README", block="nemotron-asr transcribe")
def test_the_first_commands(terminal, sdk, heard, block):
    with terminal.serving(block, {"stream talk.mp3": "stream talk.wav"}) as (page, _):
        assert "<title>" in fetched(page)
    subtitles = to_srt(heard("talk.mp3", language="de"))
    assert terminal.printed.startswith(f"{subtitles}{streamed(sdk, latency_ms=560)}\n")


@runs("README", block="import Client")
def test_the_first_program(terminal, heard, block):
    assert terminal.run(block).strip() == heard("talk.mp3").text != ""


@runs("models", block="--context")
def test_comparing_two_contexts(terminal, block):
    scored = re.findall(r"(?m)^(\S+) +1 +0 ", terminal.run(block))  # a run's name, its clips and its failures
    assert scored == ["70-7-7", "35-7-7"]


@slow
@runs("models", block="config.pbtxt")
def test_changing_the_default_latency(terminal, repository, block):
    models = shutil.copytree(repository("unified"), terminal.folder / "models", symlinks=True)
    terminal.run(block)
    with Server.on_free_ports(models) as changed, Client(changed.grpc_url) as client, client.stream() as stream:
        assert stream.terms.latency_ms == 320


@runs("stock-clients", through_gateway="audio/transcriptions", direct="asr_offline/infer")
def test_curl(terminal, heard, through_gateway, direct):
    text = heard("talk.mp3", language="de").text
    assert json.loads(terminal.run(through_gateway))["text"] == text != ""
    assert json.loads(terminal.run(direct))["outputs"][0]["data"] == [text]


@runs("stock-clients", recording="np.fromfile", stream="start_stream")
def test_tritonclient(terminal, sdk, recording, stream):
    assert "nemotron" not in recording.code + stream.code and len(stream.code.splitlines()) < 30
    assert terminal.run(recording).strip() == offline_text(CLIP, "de")
    assert terminal.run(stream).strip() == streamed(sdk, language="en", latency_ms=560)


@runs("stock-clients", offline="-m asr_offline", streaming="-m asr_streaming")
def test_perf_analyzer(terminal, offline, streaming):
    for model, block in {"asr_offline": offline, "asr_streaming": streaming}.items():
        before = request_counts(terminal.server, model)
        assert "Throughput" in terminal.run(block)
        successes, failures = request_counts(terminal.server, model) - before
        assert successes >= 40 and failures == 0


@slow
@runs("sizing", block="bench capacity")
def test_measuring_capacity(terminal, block):
    terminal.run(block, {"test.jsonl": "test.jsonl --seconds 4 --max-trials 2"})
    trials = json.loads(terminal.read("bench-capacity.json"))["tables"]["trials"]
    assert trials and {trial["verdict"] for trial in trials} <= {"kept up", "too slow", "load generator"}


@slow
@runs("benchmarking", block="make perf")
def test_make_perf(terminal, repository, block):
    for name, path in {"Makefile": ROOT / "Makefile", ".venv": ROOT / ".venv", "models": repository("cached")}.items():
        (terminal.folder / name).symlink_to(path)
    terminal.run(block, {"make perf": "make --assume-old=setup perf ARGS='--seconds 2 --preset cpu'"})
    for name in ("offline", "streaming", "capacity"):
        tables = json.loads(terminal.read(f"build/perf/{name}.json"))["tables"]
        rows = [row for table in tables.values() for row in table]
        assert rows and not any("error" in row for row in rows)
    assert "<img" in terminal.read("build/perf/report.html")


@slow
@runs("upgrading", block="nemotron-asr build")
def test_build(terminal, block):
    with tarfile.open(FIXTURES / "format-1.tar.xz") as archive:
        archive.extractall(terminal.folder, filter="data")
    models = (terminal.folder / "unified-onnx").rename(terminal.folder / "models")
    assert needs_migration(models)
    terminal.run(block)
    assert not needs_migration(models)


@slow
@runs("own-triton", load="/load", unload="/unload")
@runs("upgrading", wait="flock")
def test_loading_draining_and_unloading(terminal, repository, load, wait, unload):
    models = shutil.copytree(repository("unified"), terminal.folder / "theirs", symlinks=True)
    ports = {"http_port": 0, "grpc_port": 0, "metrics_port": 0}

    def refused_as(reason):
        try:
            client.checkpoint()
        except UnavailableError as error:
            return error.reason is reason

    def loaded():
        index = json.loads(fetched(f"http://{theirs.http_url}/v2/repository/index", data=b""))
        return [model["name"] for model in index if model.get("state") in ("READY", "UNLOADING")]

    with (
        Server(models, flags=["--model-control-mode=explicit"], **ports) as theirs,
        Client(theirs.grpc_url, prefix="nemo_", retries=0) as client,
    ):
        terminal.server = theirs
        terminal.run(load, {"export -o": f"export {next(iter(SMALL_MODELS))} -o", " /models/": " theirs/"})
        assert client.transcribe(terminal.folder / "talk.wav").text == offline_text(CLIP)

        terminal.environment[drain.VARIABLE] = psutil.Process(theirs.pid).environ()[drain.VARIABLE]
        expected = streamed(client)
        with client.stream() as stream, terminal.opened(wait) as draining:
            wait_for(lambda: refused_as(Reason.STOPPING))
            stream.push(samples_of(CLIP))
            assert draining.poll() is None
            stream.end()
            assert "".join(update.delta for update in stream) == expected
            assert draining.wait(60) == 0

        assert loaded()
        terminal.run(unload)
        wait_for(lambda: not loaded())


@runs("monitoring", probe="nemotron-asr probe", metrics="/metrics")
def test_monitoring(terminal, probe, metrics):
    terminal.run(probe)
    served = set(re.findall(r"(?m)^nemotron_(?:asr|gateway)_(\w+?)(?:_bucket|_sum|_count)?\b", terminal.run(metrics)))
    table = (ROOT / "docs/monitoring.md").read_text("utf-8").partition("| `nemotron_asr_` |")[2].partition("\n\n")[0]
    assert set(re.findall(r"\w+", " ".join(re.findall(r"(?m)^\| (`.*?) \|", table)))) <= served


@slow
@runs("export", block="--prefix hr_")
def test_exporting_two_checkpoints(terminal, block):
    terminal.run(block)
    models = {path.parent.name for path in terminal.folder.glob("models/*/config.pbtxt")}
    assert {"asr_offline", "asr_streaming", "hr_asr_offline", "hr_asr_streaming"} <= models


@slow
@runs("clients", block="on_free_ports")
def test_starting_a_server_from_python(terminal, repository, block):
    (terminal.folder / "models").symlink_to(repository("unified"))
    *urls, pid = terminal.run(block).split()
    assert len(set(urls)) == 3 and not psutil.pid_exists(int(pid))


@runs("clients", block="talk.srt")
def test_transcribe(terminal, heard, block):
    (terminal.folder / "calls").mkdir()
    shutil.copy(terminal.folder / "talk.wav", terminal.folder / "calls/first.wav")
    terminal.run(block)
    assert terminal.read("talk.srt") == to_srt(heard("talk.mp4")) != ""
    written = {path.name: path.read_text("utf-8") for path in terminal.folder.glob("transcripts/**/*.vtt")}
    assert written.keys() == {"first.vtt", "talk.vtt"}
    assert all(text.startswith("WEBVTT") and "[Channel 0]" in text for text in written.values())


@slow  # and CI has no ffmpeg
@runs("clients", block="ffmpeg")
def test_stream(terminal, sdk, block):
    printed = terminal.run(block, {"talk.mp4": "talk.wav"})
    assert printed.splitlines() == [streamed(sdk, latency_ms=560), streamed(sdk)]


@runs("clients", block="stream.push")
def test_the_sdk(terminal, sdk, heard, block):
    assert terminal.run(block).splitlines() == [heard("talk.mp3", language="de").text, streamed(sdk, latency_ms=560)]


@runs("gateway", block="/v1/models")
def test_listing_models(terminal, sdk, block):
    (model,) = json.loads(terminal.run(block))["data"]
    assert model["checkpoint"]["sha256"] == sdk.checkpoint().sha256


@runs("gateway", files="audio.transcriptions", realtime="realtime.connect", riva="import riva")
def test_the_gateways_clients(terminal, sdk, heard, files, realtime, riva):
    assert terminal.run(files).strip() == heard("talk.mp3", language="de").text != ""
    assert terminal.run(realtime).strip() == streamed(sdk)
    assert terminal.run(riva).strip() == offline_text(CLIP, "de")


@runs("gateway", block="--listen-cert")
def test_a_gateway_with_a_key_and_tls(terminal, block):
    make_certificate(terminal.folder, "tls", "IP:127.0.0.1")
    trust = ssl.create_default_context(cafile=(terminal.folder / "tls.pem").rename(terminal.folder / "tls.crt"))
    changes = {"0.0.0.0": "127.0.0.1", "-hex 24": "-hex 24 | tee key"}
    with terminal.serving(block, changes) as (url, _):
        with pytest.raises(HTTPError, match="401"):
            fetched(f"{url}/v1/models", context=trust)
        request = Request(f"{url}/v1/models", headers={"Authorization": f"Bearer {terminal.read('key').strip()}"})
        assert url.startswith("https://") and json.loads(fetched(request, context=trust))["data"]


@runs("captions", block="--translate-url")
def test_a_gateway_that_translates(terminal, block):
    with terminal.serving(block) as (url, _):
        assert json.loads(fetched(f"{url}/captions/choices", data=b""))["translations"]


@runs("boosting", block="--boost")
def test_boosting(terminal, sdk, heard, block):
    (terminal.folder / "names.txt").write_text("Creighton\nMary Jamieson\n")
    names = ["Creighton", "Mary Jamieson"]
    printed = terminal.run(block, {"stream talk.mp3": "stream talk.wav"})
    assert printed.splitlines() == [heard("talk.mp3", boost=names).text, streamed(sdk, boost=names, boost_weight=1.5)]


@slow
@runs("text", block="text.worker")
def test_compiling_a_grammar_ahead(terminal, block):
    terminal.environment["XDG_CACHE_HOME"] = str(terminal.folder)
    terminal.run(block, {" ru ": " es "})  # Russian takes five minutes
    assert [path for path in terminal.folder.glob("nemotron-asr/itn/**/*") if path.stat().st_size > 100_000]


@runs("translation", command="--translate-to", program="Translator")
def test_translation(terminal, sdk, command, program):
    """The scripted LLM translates into capitals."""
    text = streamed(sdk, language="de")
    lines = [line.split("\t") for line in terminal.run(command, {"talk.mp3": "talk.wav"}).splitlines()]
    assert " ".join(said for language, said in lines if language == "de") == text
    assert any(said.isupper() for language, said in lines if language == "en")
    assert terminal.run(program).isupper()


@slow
@runs("evaluation", score="--max-wer", compare="--result")
def test_evaluation(terminal, score, compare):
    terminal.run(score)
    scored = json.loads(terminal.read("report/result.json"))["runs"]
    assert len(scored) == 7 and scored[0]["wer"] == 0  # offline, against NeMo's own text, and six latencies
    for name in ("fp8", "fp16"):
        shutil.copytree(terminal.folder / "report", terminal.folder / name)
    terminal.run(compare)
    compared = json.loads(terminal.read("fp8-against-fp16/result.json"))["comparison"]
    assert [(run["clips"], run["change"]) for run in compared] == 7 * [(1, 0)]
