"""The Python models that Triton loads. Only this package speaks Triton's API."""

import locale

import numpy as np

# Triton's stub runs Python isolated, with ASCII as its default encoding; compiling kernels needs UTF-8.
locale.setlocale(locale.LC_CTYPE, "C.UTF-8")

if not np.__version__.startswith("1."):
    raise ImportError(f"Triton's Python backend corrupts tensors under numpy {np.__version__}; install 'numpy<2'")
