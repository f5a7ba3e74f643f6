"""Bytes to samples."""

import io
import wave

import numpy as np
import pytest

from nemo_cases import pcm
from nemotron_client.errors import InvalidArgumentError
from nemotron_client.options import Options
from nemotron_client.raw_audio import RawAudio
from nemotron_client.recording import Recording
from nemotron_export.speech import CLIPS, read_clip


def decode_recording(data, options, max_seconds):
    return np.concatenate(list(Recording(io.BytesIO(data), options, max_seconds).track(0)))


def wav(samples, rate):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((samples.shape[1], 2, rate, 0, "NONE", ""))
        writer.writeframes(pcm(samples))
    return file.getvalue()


def tone(rate):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)


def test_a_16_khz_wav_is_read_exactly():
    samples = decode_recording((CLIPS / "en-young-man.wav").read_bytes(), Options(), 60)
    np.testing.assert_array_equal(samples, read_clip("en-young-man"))


@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (44_100, 2), (48_000, 6)])
def test_rate_and_channels_keep_level_and_timing(rate, channels):
    samples = decode_recording(wav(np.tile(tone(rate)[:, None], channels), rate), Options(), 60)
    assert len(samples) == 16_000
    np.testing.assert_allclose(samples[100:-100], tone(16_000)[100:-100], atol=1e-3)


@pytest.mark.parametrize("rate", [8000, 16_000, 22_050, 48_000])
@pytest.mark.parametrize("packet", [1, 333, 5001])
def test_raw_audio_does_not_depend_on_packet_size(rate, packet):
    data, audio = pcm(tone(rate))[:9000], RawAudio("pcm_s16le", rate)
    pieces = [audio.push(data[at : at + packet]) for at in range(0, len(data), packet)]
    whole = decode_recording(data, Options(encoding="pcm_s16le", sample_rate=rate), 60)
    np.testing.assert_array_equal(np.concatenate([*pieces, audio.flush()]), whole)
    assert abs(len(whole) - 4500 * 16_000 / rate) < 1


@pytest.mark.parametrize(
    ("encoding", "codes", "levels"),
    [("mulaw", b"\xff\x00\x80", [0, -32124, 32124]), ("alaw", b"\xd5\x2a\xaa", [8, -32256, 32256])],
)
def test_g711_levels_and_default_rate(encoding, codes, levels):
    assert (RawAudio(encoding, 16_000).push(codes) * 32768).tolist() == levels
    assert len(decode_recording(codes[:1] * 800, Options(encoding=encoding), 60)) == 1600


def test_a_playlist_cannot_make_the_server_read_a_file(tmp_path, monkeypatch):
    (tmp_path / "private.wav").write_bytes(wav(tone(16_000)[:, None], 16_000))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidArgumentError, match="cannot be decoded"):
        decode_recording(b"ffconcat version 1.0\nfile private.wav\n", Options(), 60)


@pytest.mark.parametrize("options", [Options(), Options(encoding="pcm_s16le")])
def test_the_length_limit_is_named(options):
    with pytest.raises(InvalidArgumentError, match="longer than 2 s"):
        decode_recording((CLIPS / "en-dashwood.wav").read_bytes(), options, 2)
