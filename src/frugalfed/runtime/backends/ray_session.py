"""Join the Ray cluster that the user names, or start one that keeps to this machine."""

import atexit
import logging
import os
import shutil
import signal
import site
import tempfile
import threading
from pathlib import Path
from types import ModuleType

from frugalfed.core.environment import variables_set
from frugalfed.core.errors import InputError
from frugalfed.core.extras import optional
from frugalfed.core.paths import cache_folder


def started_ray(cpus: int | None) -> ModuleType:
    """The `ray` module, connected. One that this starts lasts until the process ends, for later runs to use."""
    ray = optional("ray", "ray", "The ray backend")
    if ray.is_initialized():
        return ray
    handler = signal.getsignal(signal.SIGTERM)
    if (address := os.environ.get("RAY_ADDRESS") or "local") != "local":
        try:
            ray.init(address=address, logging_level=logging.ERROR)
        except (ConnectionError, ValueError) as error:
            raise InputError(f"Cannot reach Ray at {address}, which RAY_ADDRESS names: {error}") from error
    else:
        _start_on_loopback(ray, cpus)
    # Ray's own handler would exit without a last checkpoint.
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)
    return ray


def _start_on_loopback(ray: ModuleType, cpus: int | None) -> None:
    # Without this file in HOME, Ray asks the clouds' metadata addresses where it is, even with statistics off.
    home = Path(tempfile.mkdtemp(prefix="frugalfed-ray-"))
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    # With clusters on, Ray swaps 127.0.0.1 for the machine's address. This process read the variable on import.
    ray._private.ray_constants.ENABLE_RAY_CLUSTER = False
    # Under `uv run`, Ray would pack the current folder, data and all, and install it again for its workers.
    ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    with variables_set(
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_USAGE_STATS_ENABLED="0",
        FRUGALFED_CACHE=str(cache_folder()),
        PYTHONUSERBASE=site.getuserbase(),
        FRUGALFED_HOME=str(Path.home()),
        HOME=str(home),
        # Windows keeps it under this name.
        USERPROFILE=str(home),
    ):
        # A TPU would be looked up at a metadata address too.
        ray.init("local", num_cpus=cpus, resources={"TPU": 0}, include_dashboard=False, logging_level=logging.ERROR)


def restore_home() -> None:
    """In an actor of a Ray that was started here: users' simulators get their own HOME back."""
    if home := os.environ.pop("FRUGALFED_HOME", None):
        os.environ["HOME"] = home
        os.environ["USERPROFILE"] = home
