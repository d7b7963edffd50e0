"""`ff.serve`: run the server half for a fleet of devices."""

import os
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from frugalfed.aggregation.base import Aggregator
from frugalfed.aggregation.mean import Mean
from frugalfed.api.result import Result, result_of
from frugalfed.api.start_from import Earlier, earlier_run, first_state
from frugalfed.config.run_config import RunConfig
from frugalfed.config.serialiser import rebuild
from frugalfed.config.served_run import before_devices, serve_run
from frugalfed.core.errors import SettingError
from frugalfed.core.method import Method
from frugalfed.fleet.mqtt.broker import Broker
from frugalfed.fleet.mqtt.transport import transport_of
from frugalfed.fleet.remote_learning import RemoteLearning
from frugalfed.fleet.server.round_rules import RoundRules
from frugalfed.fleet.topics import SERVER
from frugalfed.fleet.transport import Transport
from frugalfed.models.builtin import MLP, Linear
from frugalfed.privacy.account import Privacy
from frugalfed.problems.base import CallRules
from frugalfed.problems.black_box import BlackBox
from frugalfed.runtime.loop import Callback
from frugalfed.runtime.plan import Plan
from frugalfed.storage.folder import RunFolder


def serve(
    problem: RemoteLearning | BlackBox | None = None,
    method: Method | str | None = None,
    rounds: int | None = None,
    *,
    broker: Broker | Transport | str,
    clients: int | None = None,
    deadline: float = RoundRules.deadline,
    quorum: int | float | str | None = None,
    round_interval: float | None = None,
    seed: int = 0,
    max_calls: int | None = None,
    max_seconds: float | None = None,
    out: str | os.PathLike[str] | None = None,
    callback: Callback | None = None,
    eval_every: int | None = None,
    diagnostics: bool = False,
    checkpoint_seconds: float = 5.0,
    progress: bool = True,
    aggregator: Aggregator | None = None,
    call_timeout: float | None = None,
    parallel_calls: int = 1,
    privacy: Privacy | None = None,
    start_from: Earlier | None = None,
    gather: int | None = None,
) -> Result:
    """Solve a problem with real devices for clients. The server holds none of their data.

    Args:
        problem: A `RemoteLearning`, or a black box for its shared parts. Left out, it is what the devices bring.
        method: `auto` picks one once the devices are there. Left out, it is `FedRZO()`, or `FedRZOBilevel()` for a
            lower level. For a `loss`, a `Formula` or an `OnnxModel` it is `auto`.
        rounds: Stop after so many. With no budget and no `round_interval` either, it is 200.
        broker: A `Broker`, or its address.
        clients: The devices to wait for before the first round. More may join later. With `gather` they need not be
            awake together, and are as many as that if this is left out.
        deadline: The seconds that an exchange waits for replies.
        quorum: The replies that an exchange needs: a number, a share or `all`. Left out, that is all for a black box
            and half for rows.
        round_interval: Begin rounds so many seconds apart until stopped, with the devices that have new rows.
        seed: Fixes every draw but those of privacy and masks.
        max_calls: Stop within so many calls, over all devices, tuning included.
        max_seconds: Stop after so many seconds.
        out: A folder for the run. If the run is there already, it goes on.
        callback: Gets each evaluation's record, and returns True to stop.
        eval_every: Rounds between evaluations. Left out, it grows as the run goes on, or is 1 with `round_interval`.
        diagnostics: Whether evaluations include the costly figures of the papers' analyses.
        checkpoint_seconds: The least time between checkpoints.
        progress: Whether to show progress.
        aggregator: How replies are combined. Left out, it is `Mean()`.
        call_timeout: The seconds after which a black box's call counts as failed.
        parallel_calls: How many calls `FedSearch` may make at once at one device.
        privacy: A `Privacy`, for differential privacy over all that the run releases.
        start_from: An earlier run or its folder, whose model or answer is the first. A label or an MLP that is left
            out is that run's.
        gather: For devices that sleep. A round stays open until so many have answered, whoever they are.
    """
    if not isinstance(problem, RemoteLearning | BlackBox | None):
        raise SettingError("problem", "must be an ff.RemoteLearning or a black box, since a server holds no rows.")
    if gather is not None:
        problem = problem or RemoteLearning()
        clients = gather if clients is None else clients
    if isinstance(problem, BlackBox):
        clients = clients or len(problem.names)
    if clients is None:
        raise SettingError("clients", "is needed: say how many devices to wait for before the first round.")
    if round_interval and eval_every is None:
        eval_every = 1
    asked = RunConfig(
        problem=problem,
        method=method,
        plan=Plan(rounds, max_calls, max_seconds, eval_every, diagnostics, checkpoint_seconds),
        aggregator=Mean() if aggregator is None else aggregator,
        seed=seed,
        calls=CallRules(call_timeout, parallel_calls),
        privacy=privacy,
        fleet=RoundRules(
            clients=clients, deadline=deadline, quorum=quorum, round_interval=round_interval, gather=gather
        ),
    )
    transport = transport_of(broker)
    transport.name_of(SERVER)
    config = before_devices(asked)
    folder = None if out is None else RunFolder(out)
    with folder.claimed() if folder else nullcontext() as description:
        # Opened now, so that a wrong folder is refused before any device is waited for.
        earlier = None if description or start_from is None else earlier_run(start_from)
        schema = earlier.model.schema if earlier and "features" in earlier.summary and earlier.model else None
        if earlier and schema:
            model = earlier.settings["model"]
            config = _inheriting(config, schema.label.name, model if model["type"] == MLP.__name__ else None)
        elif description and start_from is not None and (stored := description["problem"]):
            config = _inheriting(config, stored["label"], stored["model"])
        options: dict[str, Any] = {"callback": callback, "progress": progress, "earlier_schema": schema}
        start = partial(first_state, earlier)
        return result_of(lambda: serve_run(config, transport, folder, description, first_state=start, **options))


def _inheriting(config: RunConfig, label: str | None, model: dict[str, Any] | None) -> RunConfig:
    """A label or an MLP that is left out is that of the run which this one starts from."""
    problem = config.problem or RemoteLearning()
    if not isinstance(problem, RemoteLearning):
        return config
    if problem.model is None and model and model["type"] in (MLP.__name__, Linear.__name__):
        problem = replace(problem, model=rebuild(model))
    return replace(config, problem=replace(problem, label=problem.label or label))
