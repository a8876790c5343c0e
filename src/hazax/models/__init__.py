"""Models to simulate from and to fit. Each is a pytree of its parameters, for `jit`, `vmap` and `grad`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
