"""Curves and tests without a model, as pure functions, which work under `jit`, `vmap` and `grad`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
