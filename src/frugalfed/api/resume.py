"""`ff.resume`: go on with the run in a folder."""

import os
from dataclasses import asdict, replace
from typing import Any

from frugalfed.aggregation.base import Aggregator
from frugalfed.api.result import Result, result_of
from frugalfed.config.assembly import completed, simulation_of
from frugalfed.config.references import digests
from frugalfed.config.run_config import RunConfig, library_versions
from frugalfed.config.served_run import before_devices, serve_run
from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.method import Method
from frugalfed.core.notices import some_of, warn
from frugalfed.core.secrets import Secret
from frugalfed.fleet.mqtt.broker import Broker
from frugalfed.fleet.mqtt.transport import MqttTransport
from frugalfed.fleet.remote_learning import RemoteLearning
from frugalfed.fleet.server.membership import Membership
from frugalfed.runtime.loop import Callback, Loop
from frugalfed.storage.folder import RunFolder
from frugalfed.storage.outcome import Solution


def resume(
    path: str | os.PathLike[str],
    rounds: int | None = None,
    *,
    problem: Any = None,
    method: Method | None = None,
    max_calls: int | None = None,
    max_seconds: float | None = None,
    callback: Callback | None = None,
    backend: str = "local",
    threads: int | None = None,
    progress: bool = True,
    aggregator: Aggregator | None = None,
    quorum: int | float | str | None = None,
) -> Result:
    """Go on from the last checkpoint, to the bits that an unbroken run would have had.

    Any of the three limits replaces all the run's own.

    Args:
        path: The run's folder.
        rounds: The new total of rounds.
        problem: Needed if it was made of closures or arrays.
        method: Needed if its class is not built in, and was not loaded from `file.py:name`.
        max_calls: The new total of calls.
        max_seconds: Stop after so many more seconds.
        callback: Gets each evaluation's record, and returns True to stop.
        backend: Where simulated clients run: `local` or `ray`.
        threads: Threads, or Ray actors. Left out, one for each core.
        progress: Whether to show progress.
        aggregator: Needed if its class is not built in, and was not loaded from `file.py:name`.
        quorum: For a server, the replies that an exchange needs from now on.
    """
    folder = RunFolder(path)
    with folder.reopening() as description:
        if "device" in description:
            raise InputError(f"{folder.path} is a device's folder. To go on, run the same `frugalfed join` again.")
        if "by_hand" in description:
            raise InputError(f"{folder.path} holds a search by hand. To go on, open it with the same `ff.Search`.")
        served = "fleet" in description
        if quorum is not None and not served:
            raise SettingError("quorum", "is for a fleet's server, and this run is a simulation.")
        _warn_of_edited_files(description)
        if served and not isinstance(problem, RemoteLearning):
            # A server's folder has all that it needs of a black box.
            problem = None
        config = RunConfig.stored(description, {"problem": problem, "method": method, "aggregator": aggregator})
        if (rounds, max_calls, max_seconds) != (None, None, None):
            if rounds is None and config.account:
                rounds = config.account.rounds
            plan = replace(config.plan, rounds=rounds, max_calls=max_calls, max_seconds=max_seconds)
            config = replace(config, plan=plan)
        if served:
            return result_of(lambda: _serve_again(config, folder, description, quorum, callback, progress))
        config.problem.recall_inputs(folder.kept_inputs())
        secret = folder.secret() if config.privacy else Secret()
        loop = simulation_of(completed(config), secret, backend, threads, folder, callback)
        _check_unchanged(loop, folder, description)
        folder.keep_inputs(loop.parts.problem.costly_inputs())
        loop.resume()
        settings = description | {"plan": asdict(config.plan)}
        folder.save_description(settings)
        return result_of(lambda: loop.run(settings, progress))


def _warn_of_edited_files(description: dict[str, Any]) -> None:
    now = digests(description)
    edited = [path for path, digest in description.get("files", {}).items() if now.get(path, digest) != digest]
    if edited:
        warn(f"{some_of(edited)} has changed since the run began, and the run goes on with the new code.")


def _check_unchanged(loop: Loop, folder: RunFolder, description: dict[str, Any]) -> None:
    if loop.parts.privacy.fingerprint(loop.parts.problem) != description["fingerprint"]:
        raise InputError(
            f"The data, the model, the loss, the starting point or a set has changed since the run in {folder.path} "
            "began, so it cannot go on. Put the original back, or start a new run. If nothing has changed, an earlier "
            "version misread the table; its model still loads."
        )
    then = description["versions"]
    if changed := [name for name, version in library_versions().items() if then.get(name, version) != version]:
        warn(
            f"The run began with another version of {', '.join(changed)}, so its last bits may differ from an "
            "unbroken run's."
        )


def _serve_again(
    config: RunConfig,
    folder: RunFolder,
    description: dict[str, Any],
    quorum: int | float | str | None,
    callback: Callback | None,
    progress: bool,
) -> Solution:
    if config.fleet and quorum is not None:
        config = replace(config, fleet=replace(config.fleet, quorum=quorum))
    if black_box := Membership.read(folder).run_spec.black_box:
        config = replace(config, problem=black_box.problem(["anyone"]))
    if description["fleet"]["broker"] is None:
        raise InputError(f"The run in {folder.path} had a transport of its own. To go on, call `serve` as before.")
    transport = MqttTransport(Broker(**description["fleet"]["broker"]))
    return serve_run(before_devices(config), transport, folder, description, callback=callback, progress=progress)
