"""`nemotron-asr transcribe` on folders and manifests, against a real server."""

import json
import os
import pty
import shutil
import socket
import subprocess
import termios
from pathlib import Path

import pytest

from nemotron_client import Client
from nemotron_client.batch.sources import find_sources, output_paths
from nemotron_client.cli import main
from nemotron_export.speech import read_clip
from support.audio_files import FORMATS, Format, encoded
from support.client_cases import CLIPS, COMMAND, offline_text, samples_of

CLIP = CLIPS / "en-young-man.wav"


@pytest.fixture
def url(server):
    return f"--url={server('unified').grpc_url}"


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def place(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CLIP, path)


def write_manifest(name, *rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def test_a_folder_is_mirrored_past_a_bad_file(url, capsys):
    place("in/a.wav", "in/a.MP3", "in/day 2/a.wav", "in/._a.wav", "in/notes.txt", "elsewhere/c.wav")
    Path("in/b.wav").write_text("not audio")
    Path("in/linked").symlink_to("../elsewhere")
    Path("in/day 2/loop").symlink_to("..")
    assert main(["transcribe", url, "in", "-o", "out"]) == 1
    written = {str(path): path.read_text() for path in Path("out").rglob("*.txt")}
    names = ["out/a.wav.txt", "out/a.MP3.txt", "out/day 2/a.txt", "out/linked/c.txt"]
    assert written == dict.fromkeys(names, f"{offline_text(CLIP.stem)}\n")
    out, err = capsys.readouterr()
    assert (out, err.count("\n"), err.startswith("nemotron-asr: in/b.wav: ")) == ("", 3, True)
    assert "nemotron-asr: 1 of 5 recordings failed: in/b.wav\n" in err
    assert "skipped as not audio or video: 1 " in err


def test_a_subfolder_that_cannot_be_read_fails_alone(url, capsys, monkeypatch):
    place("in/lost+found/a.wav", "in/z.wav")
    listing = Path.iterdir  # no mode would keep root out

    def iterdir(folder):
        if folder.name == "lost+found":
            raise PermissionError
        return listing(folder)

    monkeypatch.setattr(Path, "iterdir", iterdir)
    assert main(["transcribe", url, "in"]) == 1
    out, err = capsys.readouterr()
    assert (out, err.startswith("nemotron-asr: in/lost+found: ")) == (f"in/z.wav\t{offline_text(CLIP.stem)}\n", True)


@pytest.mark.parametrize("row", [{"audio_filepath": "\ud800"}, {"lang": "fran\udce7ais"}])
def test_an_absurd_row_is_named(url, capsys, row):
    write_manifest("m.json", {"audio_filepath": str(CLIP)} | row)
    assert main(["transcribe", url, "m.json"]) == 1
    assert capsys.readouterr().err.startswith("nemotron-asr: m.json, line 1: ")


def test_a_manifest_gives_each_row_its_part_and_language(server, url, capsys):
    place("set/a.wav")
    part = {"audio_filepath": "a.wav", "offset": 1, "duration": 1.5}
    write_manifest("set/m.jsonl", {"audio_filepath": "a.wav", "lang": "en"}, {"audio_filepath": "gone.wav"}, part)
    Path("broken.json").write_text("\n{")
    Path("empty").mkdir()
    assert main(["transcribe", url, "broken.json", "empty", "set/m.jsonl", "--format=json", "--concurrency=2"]) == 1
    out, err = capsys.readouterr()
    whole, cut = map(json.loads, out.splitlines())
    assert (whole["file"], whole["language"], whole["text"]) == ("set/a.wav", "en", offline_text(CLIP.stem, "en"))
    with Client(server("unified").grpc_url) as client:
        expected = client.transcribe(samples_of(CLIP.stem)[16_000:40_000]).text
    assert (cut["offset"], cut["duration"], cut["text"]) == (1, 1.5, expected)
    broken, empty, gone, failures = err.splitlines()
    assert "broken.json, line 2: not JSON" in broken and "empty holds no audio" in empty
    assert gone == "nemotron-asr: set/m.jsonl, line 2: set/gone.wav: No such file or directory"
    assert failures == "nemotron-asr: 1 of 3 recordings failed: set/gone.wav"


def test_names_never_clash_leave_the_folder_or_replace_a_manifest():
    rows = [{"audio_filepath": name} for name in ("m.wav", "a.wav", "x/../a.wav", "a-2.wav", "a.wav", "B.wav", "b.wav")]
    write_manifest("m.json", *rows, {"audio_filepath": "a.wav", "offset": 12.5})
    names = [path.name for path in output_paths(find_sources(Path("m.json"), []), Path(), ".json")]
    stems = ["m-2", "a", "a-2", "a-2-2", "a-3", "B.wav", "b.wav-2", "a@00012.500"]
    assert names == [f"{stem}.json" for stem in stems]

    sources = find_sources(Path("../up.wav"), []) + find_sources(Path("here.wav"), [])
    out = Path("out").absolute()
    assert output_paths(sources, out, ".srt") == [out / "up.srt", out / Path.cwd().name / "here.srt"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [("--format=srt", "--output-dir"), ("--boost= ", "boost must be"), ("--boost-file=phrases", "boost must be")],
)
def test_a_wrong_argument_is_said_once(url, capsys, arguments, cause):
    Path("phrases").write_text("Dashwood\r\n\r\n" + "x" * 101)
    assert main(["transcribe", url, str(CLIP), str(CLIP), arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_it_gives_up_on_a_server_that_is_down(capsys):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"--url=127.0.0.1:{unused.getsockname()[1]}"
        assert main(["transcribe", url, "--retries=0", *[str(CLIP)] * 100]) == 1
    *failures, _, last = capsys.readouterr().err.splitlines()
    assert len(failures) < 20 and f"{100 - len(failures)} more recordings were not tried" in last


def test_a_terminal_shows_progress_apart_from_the_results(url):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    done = subprocess.run([COMMAND, "transcribe", url, CLIP, CLIP], stdout=subprocess.PIPE, stderr=terminal, timeout=60)
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    os.close(terminal)
    assert (done.returncode, done.stdout.decode()) == (0, f"{CLIP}\t{offline_text(CLIP.stem)}\n" * 2)
    assert "2/2" in shown


def test_text_names_its_files_if_there_are_several(url, capsys):
    place("in/a.wav", "in/Zoë.wav")
    write_manifest("m.json", {"audio_filepath": "in/a.wav", "offset": 0})

    def printed(*arguments):
        assert main(["transcribe", url, *arguments]) == 0
        return capsys.readouterr().out

    line = f"{offline_text(CLIP.stem)}\n"
    named = f"in/Zoë.wav\t{line}in/a.wav\t{line}"
    assert printed("in", "m.json") == f"{named}in/a.wav@0.000\t{line}"
    assert (printed("in"), printed("in", "--no-names")) == (named, line * 2)
    assert (printed("in/a.wav"), printed("in/a.wav", "--names")) == (line, f"in/a.wav\t{line}")


def test_a_folders_telephony_and_nameless_files_are_heard_and_the_others_counted(server, tmp_path):
    speech = read_clip("en-young-man")
    (folder := tmp_path / "calls").mkdir()
    for name, format in {
        "a.ulaw": Format("mulaw", "pcm_mulaw", 8000),
        "b.g722": Format("g722", "g722"),
        "c.sln16": Format("s16le", "pcm_s16le"),
        "d.ulaw": FORMATS["wav-16"],
        "1700000000.42": FORMATS["flac"],
        "e": FORMATS["wav-16"],
    }.items():
        (folder / name).write_bytes(encoded(speech, format))
    for name in ("a.txt", "b.txt", "README"):
        (folder / name).write_text("no audio")

    def transcribe(*arguments):
        command = [COMMAND, "transcribe", f"--url={server('unified').grpc_url}", "--format=json", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        return {Path(row["file"]).name: row for row in map(json.loads, done.stdout.splitlines())}, done.stderr

    heard, errors = transcribe(folder)
    assert errors == "nemotron-asr: files skipped as not audio or video: 3 (2 .txt, 1 without a suffix)\n"
    assert [row["duration"] for row in heard.values()] == pytest.approx([len(speech) / 16_000] * 6, abs=0.02)
    lossless = ("c.sln16", "d.ulaw", "1700000000.42", "e")
    assert {heard[name]["text"] for name in lossless} == {offline_text("en-young-man")}

    raw, cut = (folder / "c.sln16").rename(tmp_path / "c.raw"), tmp_path / "cut.wav"
    cut.write_bytes((folder / "e").read_bytes()[:40_000])
    assert transcribe(raw, "--encoding=pcm_s16le")[0]["c.raw"]["text"] == offline_text("en-young-man")
    assert "lacks 1.7 s" in transcribe(cut)[1]
    assert transcribe(cut, "--allow-truncated")[0]["cut.wav"]["duration"] == pytest.approx(1.25, abs=0.01)


def test_skip_existing_resumes_a_batch(url, capsys):
    place("in/a.wav", "in/a.mp3", "in/b.wav")
    Path("out").mkdir()
    Path("out/a.mp3.txt").write_text("done before")
    assert main(["transcribe", url, "in", "-o", "out", "--skip-existing"]) == 0
    heard = f"{offline_text(CLIP.stem)}\n"
    written = {path.name: path.read_text() for path in Path("out").iterdir()}
    assert written == {"a.mp3.txt": "done before", "a.wav.txt": heard, "b.txt": heard}
    assert main(["transcribe", url, "in", "--skip-existing"]) == 1
    assert "give --output-dir" in capsys.readouterr().err


def test_text_is_utf_8_in_any_locale(url):
    clip = CLIPS / "ru-call.wav"
    with Client(url.removeprefix("--url=")) as client:
        assert not (text := client.transcribe(clip).text).isascii()
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert subprocess.check_output([COMMAND, "transcribe", url, clip], env=environment).decode() == f"{text}\n"
    shutil.copy(clip, "звонок.wav")
    command = [COMMAND, "transcribe", url, "звонок.wav", "нет.wav"]
    done = subprocess.run(command, env=environment, capture_output=True, check=False)
    assert done.stdout.decode().endswith(f".wav\t{text}\n") and b"1 of 2 recordings failed" in done.stderr
