"""Where downloads, compiled code and users' own modules are kept."""

import os
from pathlib import Path

import platformdirs

# A module that was loaded as `file.py:name` has a name that starts with this.
USER_MODULES = "frugalfed_user_"


def cache_folder() -> Path:
    return Path(os.environ.get("FRUGALFED_CACHE") or platformdirs.user_cache_dir("frugalfed"))
