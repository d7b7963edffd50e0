"""What a device has to show when it leaves a run."""

from dataclasses import replace

from frugalfed.core.errors import RunFailed
from frugalfed.core.notices import warn
from frugalfed.core.types import Metrics
from frugalfed.fleet.device.folder import DeviceFolder
from frugalfed.fleet.device.worker import Worker
from frugalfed.fleet.messages import (
    End,
)
from frugalfed.privacy.account import NOT_COVERED
from frugalfed.storage.outcome import Solution

# The status of a run that goes on without this device for now, and of one that has ended without it.
RESTING = "running"
_OUTDATED = "outdated"


def last_solution(end: End, worker: Worker | None, folder: DeviceFolder | None) -> Solution | None:
    """The last model that came, with the run's status. It says so if that is not the run's last model."""
    if end.status == "failed":
        raise RunFailed(f"The server ended the run: {end.message}")
    if worker is None or worker.latest is None:
        if end.status == "interrupted":
            raise KeyboardInterrupt
        if end.round:
            raise RunFailed("The run has ended before this device got any of its models.")
        return None
    summary: Metrics = worker.latest.summary | {"status": end.status}
    if summary["rounds"] < end.round:
        message = f"The run ended after round {end.round:,}, and this device's model is of round {summary['rounds']:,}."
        warn(message)
        summary |= {"status": _OUTDATED, "message": message}
    solution = replace(worker.latest, summary=summary)
    shareable = worker.shareable_summary(solution)
    if folder:
        folder.save_solution(solution, shareable)
    if shareable is None:
        return solution
    return replace(solution, summary=summary | {"warnings": [*summary["warnings"], NOT_COVERED]})
