"""What the log may say about a crash."""

import traceback

# These speak of devices, shapes, files and packages. Others, such as KeyError, may quote someone's words.
_IMPERSONAL = (RuntimeError, OSError, MemoryError, ImportError)


def describe_crash(error: BaseException) -> str:
    impersonal = isinstance(error, _IMPERSONAL) or type(error).__module__.startswith("onnxruntime")
    message = str(error) if impersonal else "(the message is left out, as it may hold audio or text)"
    return f"Traceback:\n{''.join(traceback.format_tb(error.__traceback__))}{type(error).__name__}: {message}"
