from nemotron_server.models.offline_recognizer import TritonPythonModel

__all__ = ["TritonPythonModel"]
