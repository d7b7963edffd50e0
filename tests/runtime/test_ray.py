import ntpath
import os
import secrets
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
from support import ROOT, blobs, cli, loopback_only

import frugalfed as ff
from frugalfed.runtime.backends import ray_session

# Each Python process notes the hosts that it looks up or connects to, and is stopped before it reaches any other.
WATCH = """
import os, socket, sys

def watch(event, arguments):
    host = arguments[0] if event == "socket.getaddrinfo" else arguments[1] if event == "socket.connect" else None
    host = host[0] if isinstance(host, tuple) else host if event == "socket.getaddrinfo" else None
    if host and host not in ("127.0.0.1", "::1", "localhost", socket.gethostname()):
        open(os.environ["WATCHED"], "a").write(f"reached for {host}\\n")
        raise OSError("not loopback")

sys.addaudithook(watch)
open(os.environ["WATCHED"], "a").write(" ".join(sys.orig_argv[:4]) + "\\n")
"""


@pytest.mark.slow
def test_ray_gives_the_local_model_outlives_its_actors_and_keeps_to_loopback(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WATCH)
    env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | {
        "PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT / 'tests'}",
        "WATCHED": str(tmp_path / "watched"),
        # At Ray's own low priority, the other tests would starve its workers.
        "RAY_worker_niceness": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
    }
    cases = [*loopback_only(), sys.executable, Path(__file__).with_name("ray_cases.py")]
    result = subprocess.run(cases, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0 and result.stdout.count("passed ") == 8, result.stdout + result.stderr
    watched = (tmp_path / "watched").read_text()
    # The dashboard's process is the one that would ask the metadata addresses.
    assert "dashboard.py" in watched and "reached for" not in watched


@pytest.mark.parametrize(
    ("module", "extra", "use"),
    [
        ("ray", "ray", lambda: ff.run(ff.Learning(blobs()), backend="ray")),
        ("paho.mqtt.client", "mqtt", lambda: ff.serve(broker="localhost:1", clients=1)),
        ("frugalfed.models.torch_network", "torch", lambda: ff.TorchModel(None)),
    ],
)
def test_a_missing_extra_names_its_install_command(module, extra, use, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ff.InputError, match=rf'pip install "\.\[{extra}\]"'):
        use()


def test_an_unknown_backend():
    assert "Choose from: local, ray" in cli("train", "digits", "--backend", "mqtt").stderr


def test_on_windows_too_ray_finds_the_file_that_keeps_it_from_metadata_addresses(monkeypatch):
    monkeypatch.setenv("USERPROFILE", "elsewhere")
    found = []
    ray = Mock()
    ray.init = lambda *_, **__: found.append(Path(ntpath.expanduser("~"), "ray_bootstrap_config.yaml").exists())
    ray_session._start_on_loopback(ray, 1)
    assert found == [True] and os.environ["USERPROFILE"] == "elsewhere"
