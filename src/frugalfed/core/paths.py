"""Where downloads and compiled code are kept."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return Path(os.environ.get("FRUGALFED_CACHE") or platformdirs.user_cache_dir("frugalfed"))
