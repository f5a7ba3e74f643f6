import ctypes.util
import io
import json
import os
import pty
import signal
import subprocess
import sys
import time
import wave
from subprocess import PIPE

import av
import pytest

from nemotron_client import Update
from nemotron_client.cli import main
from nemotron_client.cli.live_text import show_in_terminal
from support.client_cases import CLIPS, COMMAND, offline_text, request_counts, streaming_case
from support.deploy_tools import missing

CLIP = CLIPS / "en-young-man.wav"
SAMPLES, LANGUAGE, STREAMED_TEXT = streaming_case((70, 7, 7))


@pytest.fixture
def url(server):
    return f"--url={server('unified').grpc_url}"


def run(*arguments, stdin=b""):
    done = subprocess.run([COMMAND, *arguments], input=stdin, capture_output=True, timeout=60)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def as_wav(samples):
    file = io.BytesIO()
    with wave.open(file, "wb") as wav:
        wav.setparams((1, 2, 16_000, 0, "NONE", ""))
        wav.writeframes(samples.tobytes())
    return file.getvalue()


def as_flac(samples):
    file = io.BytesIO()
    with av.open(file, "w", format="flac") as container:
        track = container.add_stream("flac", rate=16_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], format="s16", layout="mono")
        frame.sample_rate = 16_000
        container.mux(track.encode(frame) + track.encode(None))
    return file.getvalue()


def test_help_lists_every_command_and_imports_nothing_heavy():
    done = subprocess.run([sys.executable, "-X", "importtime", COMMAND, "--help"], capture_output=True, text=True)
    assert {"export", "serve", "transcribe", "stream"} <= set(done.stdout.split())
    assert not {"av", "grpc", "numpy", "torch"} & set(done.stderr.split())


def test_transcribe_keeps_the_order_and_carries_on_past_bad_files(url, tmp_path):
    missing, text = tmp_path / "missing.wav", tmp_path / "notes.txt"
    text.write_text("not audio")
    good = CLIPS / "en-dashwood.wav", CLIP
    status, out, err = run("transcribe", url, "--language=en", good[0], missing, text, good[1])
    assert (status, out.splitlines()) == (1, [f"{clip}\t{offline_text(clip.stem, 'en')}" for clip in good])
    first, second, failures = err.splitlines()
    assert failures == f"nemotron-asr: 2 of 4 recordings failed: {missing}, {text}"
    assert first == f"nemotron-asr: {missing}: No such file or directory"
    assert second.startswith(f"nemotron-asr: {text}: the audio cannot be decoded")


def test_json_is_a_line_per_file(url, capsys):
    assert main(["transcribe", url, "--format=json", str(CLIP), str(CLIP)]) == 0
    first, second = map(json.loads, capsys.readouterr().out.splitlines())
    assert (first["file"], first["text"], second["text"]) == (str(CLIP), *[offline_text(CLIP.stem)] * 2)
    assert first["segments"][0]["words"][0].keys() == {"word", "start", "end", "confidence"}


@pytest.mark.parametrize(("kind", "opening"), [("srt", "1\n00:00:0"), ("vtt", "WEBVTT\n\n00:00:0")])
def test_subtitles(url, capsys, kind, opening):
    assert main(["transcribe", url, f"--format={kind}", str(CLIP)]) == 0
    out = capsys.readouterr().out
    assert out.startswith(opening) and out.split()[-1] == offline_text(CLIP.stem).split()[-1]


@pytest.mark.parametrize(
    ("stdin", "options"),
    [
        (SAMPLES.tobytes(), []),
        (as_wav(SAMPLES), []),
        (as_flac(SAMPLES), ["--encoding=file"]),
        ((SAMPLES / 32768).astype("<f4").tobytes(), ["--encoding=pcm_f32le", "--latency-ms=1120"]),
    ],
    ids=["raw", "wav", "flac", "floats"],
)
def test_stream_reads_stdin(url, stdin, options):
    assert run("stream", "-", url, f"--language={LANGUAGE}", *options, stdin=stdin) == (0, f"{STREAMED_TEXT}\n", "")


def test_stream_reads_a_file(url, tmp_path):
    samples, language, expected = streaming_case((10, 3, 2))
    file = tmp_path / "speech.flac"
    file.write_bytes(as_flac(samples))
    assert run("stream", file, url, f"--language={language}", "--context=10,3,2") == (0, f"{expected}\n", "")


def test_a_terminal_ends_with_the_transcript_wrapped(url, tmp_path):
    file = tmp_path / "speech.wav"
    file.write_bytes(as_wav(SAMPLES))
    screen, terminal = pty.openpty()
    command = [COMMAND, "stream", file, url, f"--language={LANGUAGE}"]
    subprocess.run(command, stdout=terminal, env=os.environ | {"COLUMNS": "40"}, check=True, timeout=60)
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    os.close(terminal)
    lines = [line.rpartition("\r")[2].removesuffix("\x1b[K") for line in shown.split("\r\n")]
    assert max(map(len, lines)) < 40 and "".join(lines).replace(" ", "") == STREAMED_TEXT.replace(" ", "")


def test_a_terminal_dims_tentative_words_and_erases_them(capsys):
    show_in_terminal(Update.from_wire({"delta": text, "tentative": " sea"}, final=False) for text in ("I", " see"))
    assert capsys.readouterr().out.split("\r")[1:] == [
        "I\x1b[2m sea\x1b[0m\x1b[K",
        "I see\x1b[2m sea\x1b[0m\x1b[K",
        "I see\x1b[K\n",
    ]


def test_realtime_takes_as_long_as_the_audio(url):
    started = time.monotonic()
    assert main(["stream", str(CLIP), url, "--realtime"]) == 0
    assert time.monotonic() - started > 2.99


def test_ctrl_c_on_an_open_microphone_is_quiet_and_sends_end(server, url):
    with subprocess.Popen([COMMAND, "stream", "-", url], stdin=PIPE, stdout=PIPE, stderr=PIPE) as process:
        before = request_counts(server("unified"), "asr_streaming")
        process.stdin.write(bytes(100))
        process.stdin.flush()
        while (started := request_counts(server("unified"), "asr_streaming"))[0] == before[0]:
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert (process.wait(10), process.stderr.read()) == (130, b"")
    assert list(request_counts(server("unified"), "asr_streaming") - started) == [1, 0]


@pytest.mark.parametrize("command", ["transcribe", "stream"])
def test_a_closed_pipe_is_quiet(url, command):
    with subprocess.Popen([COMMAND, command, CLIP, url], stdout=PIPE, stderr=PIPE) as process:
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (141, b"")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.wav"], "No such file"),
        ([__file__], "cannot be decoded"),
        ([str(CLIP), "--language=Klingon"], "Klingon"),
        ([str(CLIP), "--context=1,0,1"], "chunk at least 1"),
        ([str(CLIP), "--sample-rate=8000"], "--encoding"),
    ],
)
def test_a_stream_error_is_one_line(url, capsys, arguments, cause):
    assert main(["stream", url, *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_stream_reads_a_microphone_until_ctrl_c(url, tmp_path):
    if not ctypes.util.find_library("portaudio"):
        missing("PortAudio (libportaudio2)")
    # An ALSA device that plays a file at 16 kHz, and no other rate.
    (tmp_path / "speech.raw").write_bytes(SAMPLES.tobytes())
    (tmp_path / ".asoundrc").write_text(
        f'pcm.recording {{ type file slave.pcm null file /dev/null infile "{tmp_path}/speech.raw" }}\n'
        "pcm.mouth { type plug slave { pcm recording rate 16000 channels 1 format S16_LE } }\n"
    )
    command = [COMMAND, "stream", "--microphone", "mouth", url, f"--language={LANGUAGE}"]
    with subprocess.Popen(command, env=os.environ | {"HOME": str(tmp_path)}, stdout=PIPE, text=True) as process:
        heard = process.stdout.read(20)
        process.send_signal(signal.SIGINT)
        heard += process.stdout.read()
    assert (process.returncode, len(heard) > 20, heard[-1:]) == (0, True, "\n")


def test_a_missing_microphone_is_one_line(url):
    status, _, error = run("stream", "--microphone", "no such device", url)
    assert (status, error.count("\n"), "microphone" in error) == (1, 1, True)
