"""Limits as Docker, Slurm and systemd leave them in the control groups' files."""

import math
import os

import pytest

from frugalfed.core import control_groups, limits

SLURM = "system.slice/slurmstepd.scope/job_7"
NO_V1_LIMIT = 9223372036854771712


@pytest.mark.parametrize(
    ("membership", "files", "memory", "cores"),
    [
        (None, {}, math.inf, 8),
        ("0::/\n", {"memory.max": "max\n", "cpu.max": "max 100000\n"}, math.inf, 8),
        ("0::/\n", {"memory.max": "5000\n", "cpu.max": "250000 100000\n"}, 5000, 2),
        ("0::/\n", {"cpu.max": "50000 100000\n"}, math.inf, 1),
        (f"0::/{SLURM}/step_0\n", {f"{SLURM}/memory.max": "700\n", f"{SLURM}/step_0/memory.max": "max\n"}, 700, 8),
        ("0::/a:b/c d\n", {"a:b/cpu.max": "3000 1000\n", "a:b/c d/cpu.max": "4000 1000\n"}, math.inf, 3),
        (
            "4:memory:/slurm/job_7\n2:cpu,cpuacct:/docker/unmounted\n1:name=systemd:/\n",
            {
                "memory/memory.limit_in_bytes": f"{NO_V1_LIMIT}\n",
                "memory/slurm/job_7/memory.limit_in_bytes": "900\n",
                "cpu,cpuacct/cpu.cfs_quota_us": "400000\n",
                "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
            },
            900,
            4,
        ),
        ("1:cpu:/\n", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, math.inf, 8),
    ],
)
def test_the_least_limit_above_the_process_holds(membership, files, memory, cores, tmp_path, monkeypatch):
    if membership:
        (tmp_path / "cgroup").write_text(membership)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(control_groups, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(control_groups, "_MOUNT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(8), raising=False)
    assert control_groups.memory_limit() == memory
    assert limits.memory_bytes.__wrapped__() <= memory
    assert limits.usable_cores() == cores
