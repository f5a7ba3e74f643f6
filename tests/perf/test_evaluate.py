"""`nemotron-asr evaluate` against the real server, with NeMo's transcripts as the references."""

import hashlib
import json
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import pytest

from nemotron_client.cli import main
from nemotron_perf.bench.audio import wav_file
from support.client_cases import CLIPS, offline_text, streaming_case
from support.nemo_cases import FIXTURES
from support.scripted_llm import ScriptedLlm

CLIP = "en-young-man"


@pytest.fixture
def evaluate(server, tmp_path, capsys):
    """Returns the status, the JSON result and stderr for rows, or for a manifest's bytes."""
    shutil.copy(CLIPS / f"{CLIP}.wav", tmp_path / "a.wav")

    def run(rows, *flags):
        manifest = tmp_path / "set.jsonl"
        manifest.write_bytes(rows if isinstance(rows, bytes) else "\n".join(map(json.dumps, rows)).encode())
        url = server("unified").grpc_url
        status = main(["evaluate", str(manifest), f"--url={url}", "--normalizer=none", "--json", *map(str, flags)])
        out, err = capsys.readouterr()
        return status, out and json.loads(out), err

    return run


@pytest.fixture
def streamed(tmp_path):
    """A row whose text is NeMo's at 560 ms."""
    samples, language, text = streaming_case((70, 2, 5))
    (tmp_path / "s.wav").write_bytes(wav_file(samples / 32768))
    return {"audio_filepath": "s.wav", "text": text, "lang": language}


def row(extra="", **fields):
    return {"audio_filepath": "a.wav", "text": f"{offline_text(CLIP)} {extra}"} | fields


def test_groups_and_the_threshold(evaluate):
    words = len(offline_text(CLIP).split())
    rows = [row(), row(lang="de-DE", dataset="b"), row("x y", target_lang="German", source="c")]
    status, result, _ = evaluate(rows, "--language=auto")
    (run,) = result["runs"]
    wer, last_wer = 200 / (3 * words + 2), 200 / (words + 2)
    assert status == 0 and result["wer"] == run["deletion_rate"] == pytest.approx(wer, abs=1e-4)
    assert result["cer"] == pytest.approx(400 / (3 * len(offline_text(CLIP)) + 4), abs=1e-4)
    assert [(g["dataset"], g["language"]) for g in run["groups"]] == [("b", "de"), ("c", "de"), ("set", "unknown")]
    assert run["languages"]["de"]["wer"] == pytest.approx(last_wer / 2, abs=1e-3)
    assert run["mean"]["wer"] == pytest.approx(last_wer / 3, abs=1e-3)
    assert run["rtfx"] > 0 and run["stability"] is None
    assert evaluate(rows, "--language=auto", f"--max-wer={wer + 0.01}")[0] == 0
    status, _, errors = evaluate(rows, "--language=auto", f"--max-wer={wer - 0.01}")
    assert status == 1 and "over the limit" in errors


def test_a_manifest_however_saved_gives_the_same_result(evaluate, tmp_path):
    def transcripts(rows):
        return [(clip["pred_text"], clip["wer"]) for clip in evaluate(rows)[1]["runs"][0]["transcripts"]]

    clean = [row(lang="de"), row(lang="de", offset=0.5, duration=1.5)]
    saved = [
        row(source_lang="de", audio_filepath=str(tmp_path / "a.wav")),
        row(target_lang="DE", offset=0.5, duration=1.5),
    ]
    whole, part = transcripts(clean)
    assert transcripts("\r\n\r\n".join(["", *map(json.dumps, saved), ""]).encode("utf-8-sig")) == [whole, part]
    assert whole != part


def test_chunks_of_one_recording_are_scored_together(evaluate):
    chunks = [row(offline_text(CLIP), parent_id="call", chunk_index=index) for index in (1, 0)]
    (run,) = evaluate(chunks)[1]["runs"]
    assert (run["clips"], run["wer"]) == (1, 0)

    # Chunks that have their own texts stay apart, even where two say the same.
    chunks = [row(extra, parent_id="call", chunk_index=index) for index, extra in enumerate(["", "x", ""])]
    (run,) = evaluate(chunks)[1]["runs"]
    assert (run["clips"], run["errors"]) == (3, 1)


@pytest.mark.parametrize("mode", ["offline", "1120"])
def test_a_failed_clip_counts_as_deleted_and_fails_the_run(evaluate, tmp_path, mode):
    (tmp_path / "bad.wav").write_bytes(b"not audio")
    rows = [row(), row(audio_filepath="gone.wav"), row(audio_filepath="bad.wav"), row(lang="yi"), row(offset=99)]
    status, result, errors = evaluate(rows, f"--latency-ms={mode}")
    clips = result["runs"][0]["transcripts"]
    assert (status, result["failed"]) == (1, 4) and result["wer"] >= 80
    assert clips[0]["pred_text"] and [clip["wer"] for clip in clips[1:]] == [100] * 4
    assert all(f"line {line}: " in errors for line in range(2, 6)) and "4 of 5 clips failed" in errors


@pytest.mark.parametrize(
    ("rows", "flags", "cause"),
    [
        ([row(), {"audio_filepath": "a.wav"}], [], 'line 2: a row needs its reference transcript in "text"'),
        ([row(lang="xx")], [], "line 1: unknown language"),
        ([row(text="")], [], "nothing to score"),
        ([row()], ["--latency-ms=offline,123"], "123"),
        ([row()], ["--latency-ms=all", "--prefix=no_"], "prefix"),
        ([row()], [f"--baseline={__file__}"], "is not a result"),
    ],
)
def test_bad_input_is_refused_before_any_run(evaluate, rows, flags, cause):
    status, result, errors = evaluate(rows, *flags)
    assert (status, result) == (1, "") and cause in errors


def test_every_latency_and_the_report(evaluate, streamed, tmp_path):
    markup = "<script>alert(1)</script><img/src=x>$\\x$"
    short = row(markup, offset=0, duration=0.5, dataset=markup)
    status, result, _ = evaluate([short, short | {"dataset": "b"}], "--latency-ms=all", "-o", tmp_path / "out")
    names = ["offline", "2080ms", "1120ms", "560ms", "320ms", "240ms", "160ms"]
    assert status == 0 and [run["name"] for run in result["runs"]] == names
    assert json.loads((tmp_path / "out/result.json").read_bytes()) == result

    tags, text, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), text.append
    parser.feed((tmp_path / "out/report.html").read_text())
    (source,) = [
        value for _, attributes in tags for name, value in attributes if name in ("src", "href") and value[0] != "#"
    ]
    assert source.startswith("data:image/png") and "script" not in dict(tags) and "del" in dict(tags)
    assert markup in text
    sha256 = hashlib.sha256((FIXTURES / "unified.nemo").read_bytes()).hexdigest()
    served = {"name": "unified", "sha256": sha256, "revision": None, "backend": "onnx", "precision": "fp32"}
    assert result["checkpoint"] == served and f"unified (onnx, fp32, sha256 {sha256[:12]})" in "".join(text)

    by_latency, by_context = evaluate([streamed], "--latency-ms=560", "--context=70,2,5")[1]["runs"]
    assert by_latency["wer"] == by_context["wer"] == 0 and 0 < by_latency["stability"] <= 100
    # A word ends within a step's chunk, and is committed once the right context of 400 ms has been heard.
    assert 400 <= by_latency["emission_delay_ms"]["p50"] <= 480


def test_two_results_are_compared_clip_by_clip(evaluate, tmp_path, capsys):
    shutil.copy(tmp_path / "a.wav", tmp_path / "b.wav")
    rows = [row(), row(audio_filepath="b.wav")]
    evaluate([*rows, row("other")], "-o", tmp_path / "before")
    (tmp_path / "b.wav").unlink()
    baseline = f"--baseline={tmp_path / 'before/result.json'}"
    (compared,) = evaluate(rows, baseline, "-o", tmp_path / "after")[1]["comparison"]
    expected = {"clips": 2, "unmatched": 1, "baseline_wer": 0, "change": 50, "better": 0, "worse": 1}
    assert compared.items() >= expected.items() and compared["interval"] == [0, 100]
    assert "errors went from 0 to" in (tmp_path / "after/report.html").read_text()
    assert "scored with" in evaluate(rows, baseline, "--normalizer=basic")[2]

    assert main(["evaluate", f"--result={tmp_path / 'after/result.json'}", baseline]) == 1
    assert "+50.00  +0.00 to +100.00" in capsys.readouterr().out
    swapped = [f"--result={tmp_path / 'before/result.json'}", f"--baseline={tmp_path / 'after/result.json'}", "--json"]
    main(["evaluate", *swapped])
    assert json.loads(capsys.readouterr().out)["comparison"][0]["baseline_failed"] == 1
    assert main(["evaluate", f"--result={tmp_path / 'before/result.json'}", "--normalizer=basic"]) == 1
    assert "cannot be changed" in capsys.readouterr().err


def test_translation(evaluate, streamed, tmp_path):
    rows = [streamed | {"answer": "one two three\nfour five", "lang": None, "source_lang": "de"}]
    with ScriptedLlm("strict", lambda text: "one two three four five") as llm:
        flags = ["--latency-ms=1120", "--translate-to=en", f"--translate-url={llm.url}"]
        status, result, _ = evaluate(rows, *flags, "--endpoint-ms=60000", "-o", tmp_path / "out")
        (run,) = result["runs"]
        assert (status, run["bleu"], run["chrf"]) == (0, 100, 100)
        # Four words are committed at one early step, and the last at the end: LAAL is (4 x step - duration) / 5.
        steps = (5 * run["laal"] + run["audio_seconds"]) / 4 / 0.56
        assert 2 <= steps < 10 and steps == pytest.approx(round(steps), abs=0.01)
        comet = tmp_path / "out/1120ms/comet/set-de"
        assert (comet / "mt.txt").read_text() == (comet / "ref.txt").read_text() == "one two three four five\n"
        assert (comet / "src.txt").read_text() == f"{streamed['text']}\n"

        assert "line 1: Riva-Translate cannot" in evaluate(rows, *flags, "--translate-to=fr")[2]
        assert "reference translation" in evaluate([streamed], *flags)[2]
        assert "is in French" in evaluate([rows[0] | {"target_lang": "fr"}], *flags)[2]
        assert "of streams" in evaluate(rows, *flags[1:])[2]
        llm.failure = 404, "no such model"
        assert evaluate(rows, *flags)[:2] == (1, "")

        def fails_after_the_probe(text):
            llm.failure = 500, "out of memory"
            return text

        llm.failure, llm.translate = None, fails_after_the_probe
        status, result, errors = evaluate(rows, *flags)
        assert (status, result["failed"], result["runs"][0]["chrf"]) == (1, 1, 0) and "out of memory" in errors


def test_it_needs_no_pytorch():
    check = "import sys, nemotron_perf.evaluate.command; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_the_report_has_each_clips_wer_and_leads_to_the_worst(evaluate, tmp_path):
    words = len(offline_text(CLIP).split())
    rows = [row("x " * extra) for extra in range(11)] + [row(text=""), row(audio_filepath="gone.wav")]
    evaluate(rows, "-o", tmp_path / "out")
    report = (tmp_path / "out/report.html").read_text()
    ranking = report[report.index("<h2>Clips") : report.index("<h2>Errors")]
    wers = [f"{100 * extra / (words + extra):.1f} %" for extra in reversed(range(11))]
    assert re.findall("<tr><td>([^<]*)", ranking) == ["failed", "none", *wers]
    links = re.findall(r'href="#([^"]*)".*?(line \d+)', ranking)
    assert [line for _, line in links] == [f"line {number}" for number in range(13, 1, -1)]  # line 1 has no error
    assert re.findall(r'<article id="([^"]*)">.*?(line \d+)', report) == links
    assert f"WER: {wers[0]}, errors: 10" in report


def test_a_number_of_5000_digits_is_one_wrong_word(evaluate):
    scores = evaluate([row(lang="en"), row("9" * 5000, lang="en")], "--normalizer=leaderboard")[1]["runs"][0]
    plain, long = scores["transcripts"]
    assert (long["words"], long["alignment"][-1][0][-5000:]) == (plain["words"] + 1, "9" * 5000)
