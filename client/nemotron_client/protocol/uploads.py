"""An upload: the server reads a file that stays with the client, a block in each request, over one gRPC stream."""

from typing import TypedDict

from nemotron_client.protocol.results import WireSegment

BLOCK_BYTES = 2**20  # the most that the SDK puts in a request, so that any number fit the 64 MB of a usual /dev/shm
# Request parameters. The first request has the file's size beside its options, and the others the upload's token.
SIZE, TOKEN, CANCEL = "upload_size", "upload", "upload_cancel"
# A block in base64, in place of AUDIO. Triton passes its gRPC streams' buffers around and never shrinks their AUDIO, so
# blocks sent there would in time leave a megabyte in each buffer of each live stream. A parameter's memory is freed.
BLOCK = "upload_block"


class UploadAnswer(TypedDict, total=False):
    upload: str  # the token; only the last answer lacks it
    send: tuple[int, int]  # the offset and count of the bytes that the next request must hold
    base64: bool  # whether it should hold them as the parameter BLOCK
    heard: float  # seconds
    duration: float  # an estimate, until the last answer
    segments: list[WireSegment]  # the result's, in order, over as many answers as they need
    language: str | None
    boost_left_out: list[str]
