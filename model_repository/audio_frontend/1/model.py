from nemotron_server.models.audio_frontend import TritonPythonModel

__all__ = ["TritonPythonModel"]
