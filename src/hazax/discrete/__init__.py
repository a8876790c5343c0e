"""Survival in discrete time, for networks: logistic hazards and DeepHit, as pure functions."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
