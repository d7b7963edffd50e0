"""Federated learning for clients that lack gradients, storage or bandwidth."""

import lazy_loader

from frugalfed.core import forks as _forks  # noqa: F401
from frugalfed.core.release import RELEASE

__version__ = RELEASE
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
