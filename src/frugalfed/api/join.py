"""`ff.join`: be one device of a fleet."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import fields
from pathlib import Path
from typing import Any

from frugalfed.aggregation.base import Aggregator
from frugalfed.api.result import Result, as_result
from frugalfed.config.device import DeviceBuilder
from frugalfed.core import checks
from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.method import Method
from frugalfed.core.notices import warn
from frugalfed.core.selector import Selector
from frugalfed.data.options import ReadOptions
from frugalfed.fleet.device.device import Device
from frugalfed.fleet.device.folder import DeviceFolder
from frugalfed.fleet.device.live_source import LiveSource
from frugalfed.fleet.device.predictions import Prediction
from frugalfed.fleet.device.preview import preview_of
from frugalfed.fleet.device.site_rules import SiteRules
from frugalfed.fleet.device.sources import BoxSource, Source, TableSource
from frugalfed.fleet.mqtt.broker import Broker
from frugalfed.fleet.mqtt.transport import transport_of
from frugalfed.fleet.topics import SERVER, check_name
from frugalfed.fleet.transport import Transport
from frugalfed.io.following import FollowedFile
from frugalfed.models.builtin import Model
from frugalfed.problems.base import Problem
from frugalfed.problems.black_box import BlackBox
from frugalfed.tasks.base import Task
from frugalfed.tasks.named_losses import checked_loss

READ_OPTIONS = [field.name for field in fields(ReadOptions)]


def join(
    source: Any,
    *,
    name: str | None = None,
    broker: Broker | Transport | str | None = None,
    out: str | os.PathLike[str] | None = None,
    method: Method | None = None,
    selector: Selector | None = None,
    model: Model | None = None,
    aggregator: Aggregator | None = None,
    columns: Sequence[str] | None = None,
    max_epsilon: float | None = None,
    require_masking: bool = False,
    preview: bool = False,
    follow: bool = False,
    predict: Callable[[Prediction], None] | None = None,
    id: str | None = None,
    trust_server: bool = False,
    once: bool = False,
    loss: Any = None,
    **reading: Any,
) -> Result | None:
    """Work for the server at `broker` until its run ends, and return the last model, if one came.

    Args:
        source: Anything that `read_table` reads; an iterator of dictionaries or of lines, for a live stream; a black
            box; or just an objective, if the server has the rest.
        name: This device's name, and its login at the broker. An invitation has it.
        broker: A `Broker`, or its address.
        out: A folder for the latest model, and the state to come back with.
        method: This device's copy of the server's method, if that is not built in.
        selector: This device's copy of the server's selector, if that is not built in.
        model: This device's copy of the server's model, if that is not built in, or is made from files.
        aggregator: This device's copy of the server's aggregator, if that is not built in.
        columns: The only columns that the run may use, the label among them.
        max_epsilon: Refuse a run in which this device adds no privacy noise, or that would take its total past this.
        require_masking: Refuse a run whose server would see this device's updates.
        preview: Print what this device would tell on joining, and send nothing.
        follow: Read the file as a live stream, as it grows and through rotation.
        predict: On a live stream, it gets a dictionary for each row: its `prediction` and each `probability_CLASS`.
        id: On a live stream, the column by which a label that comes later finds its row.
        trust_server: With `max_epsilon`, accept privacy by client too, where the server adds the noise.
        once: Under a server with `gather`, do the open round's work and return, so that the device can sleep.
        loss: This device's copy of the server's loss, if that is a function.
        reading: Settings of `read_table`, where this device's differ from the server's. Its `min_count` is 5.
            Its `task` may be this device's copy of the server's task, if that is not built in.
    """
    name = broker.name_of(name) if isinstance(broker, Broker) else name
    check_name("name", name)
    assert name is not None
    if name == SERVER:
        raise SettingError("name", f"cannot be {SERVER!r}, which is the server's. Choose another.")
    for setting in reading:
        checks.one_of("a setting of join", setting, READ_OPTIONS)
    owned: dict[str, Any] = {"method": method, "selector": selector, "model": model, "aggregator": aggregator}
    owned["loss"] = checked_loss(loss)
    if isinstance(reading.get("task"), Task | None):
        owned["task"] = reading.pop("task", None)
    if follow:
        if not (isinstance(source, str | os.PathLike) and Path(source).is_file()):
            raise SettingError("follow", "needs a file that is there, as the source.")
        source = FollowedFile(Path(source), waits=not once)
    if predict is not None and not callable(predict):
        raise SettingError("predict", f"must be a function of one prediction, not {predict!r}.")
    if (predict or id) and not isinstance(source, Iterator):
        raise SettingError(
            "predict" if predict else "id", "is for a live stream. Give - as the source, or use `follow`."
        )
    if id:
        reading["drop"] = [*ReadOptions(**reading).drop, id]
    rules = SiteRules(
        name=name,
        reading=reading,
        columns=columns,
        max_epsilon=max_epsilon,
        require_masking=require_masking,
        trust_server=trust_server,
    )
    opened = LiveSource(source, rules, id, predict) if isinstance(source, Iterator) else _source(source, rules)
    if preview:
        print(preview_of(source, rules))
        return None
    if broker is None:
        raise SettingError("broker", "is needed, as in mqtts://HOST:8883 or mqtt://localhost:1883.")
    if max_epsilon is not None and out is None:
        warn("Without `out`, this device forgets what it has spent of its privacy when it stops.")
    transport = transport_of(broker)
    folder = None if out is None else DeviceFolder(out, name)
    with folder.occupied() if folder else nullcontext():
        solution = Device(opened, rules, transport, DeviceBuilder(name, owned), folder, once).run()
    return None if solution is None else as_result(solution)


def _source(source: Any, rules: SiteRules) -> Source:
    if isinstance(source, Problem) and not isinstance(source, BlackBox):
        raise InputError("A device takes its model from the server. Give it just its rows.")
    if isinstance(source, BlackBox) or callable(source):
        if rules.reading or rules.columns is not None:
            raise SettingError(next(iter(rules.reading), "columns"), "does not apply to a black box.")
        return BoxSource(source, rules.name)
    if isinstance(source, str | os.PathLike) and not os.path.exists(source):  # noqa: PTH110
        raise InputError(f"Cannot read {source}: there is no such file.")
    return TableSource(source, rules)
