"""Audio files to the samples that the models hear. The server decodes requests with it, the client files to stream."""

from nemotron_client.audio.decoding import check_file, decode_channels, decode_file, too_long
from nemotron_client.audio.samples import Resampler, Samples, checked_level

__all__ = ["Resampler", "Samples", "check_file", "checked_level", "decode_channels", "decode_file", "too_long"]
