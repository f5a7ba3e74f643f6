from nemotron_server.models.streaming_recognizer import TritonPythonModel

__all__ = ["TritonPythonModel"]
