"""Measures of how well a model predicts. They work under `jit`, and answer in the type of their first argument."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
