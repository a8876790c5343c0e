"""Fast, differentiable survival analysis on JAX."""

import os

import lazy_loader

__version__ = "0.1.0"

# `__init__.pyi` lists the names. Each loads at its first use, so pure functions never wait for pandas or scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("plot")  # Matplotlib is an extra

# JAX would take 75% of a GPU at its first operation, leaving little for Torch or CuPy. It reads this only then.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
