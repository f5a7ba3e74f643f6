"""NeMo and onnx-asr, timed beside us in the same run."""
