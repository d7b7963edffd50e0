"""The commands' options: each one's group, help and type."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any


def _whole(value: Any) -> int:
    number = float(value) if isinstance(value, str) and not value.isdecimal() else value
    if isinstance(number, bool) or (isinstance(number, float) and not number.is_integer()):
        raise ValueError
    return int(number)


def _number(value: Any) -> float:
    if isinstance(value, bool):
        raise ValueError
    return float(value)


def _text(value: Any) -> str:
    if isinstance(value, list | dict | bool):
        raise ValueError
    return str(value)


def number_or_text(value: Any) -> float | str:
    try:
        return _number(value)
    except ValueError:
        return _text(value)


def comma_list(value: Any) -> list[str]:
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return [_text(name) for name in value]


def _switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError
    return value


WANTED: dict[object, str] = {_whole: "a whole number", _number: "a number", _switch: "true or false"}


@dataclass(frozen=True)
class Option:
    """One option: its `group` in the help, the word that stands for its `value` there, and how to `parse` it."""

    group: str
    value: str
    parse: Callable[[Any], Any]
    help: str
    # Whether `compare` takes a comma list for it.
    varies: bool = False

    @property
    def is_switch(self) -> bool:
        return self.parse is _switch

    @property
    def is_list(self) -> bool:
        return self.parse is comma_list


TRAINING = {
    "label": Option("Data", "COL", _text, "The column to predict."),
    "client": Option("Data", "COL", _text, "The column that says whose row it is."),
    "time": Option("Data", "COL", _text, "The column that orders each client's rows. The latest are tested on."),
    "event": Option("Data", "COL", _text, "For survival, the column that says whether the event happened."),
    "group": Option("Data", "COL", _text, "The column that says which rows belong together, as a patient's do."),
    "labels": Option("Data", "A,B", comma_list, "The classes, which privacy then need not pay for."),
    "drop": Option("Data", "COL,COL", comma_list, "Columns to leave out."),
    "categorical": Option("Data", "COL,COL", comma_list, "Columns whose numbers are codes."),
    "text": Option("Data", "COL", comma_list, "A column of free text, for --model hf:NAME to read."),
    "test": Option(
        "Data", "FILE|FRACTION", number_or_text, "Test rows, or the share that each client sets aside (0.2)."
    ),
    "test_client": Option(
        "Data", "NAME", _text, "A client that takes no part in training; its rows are the test rows."
    ),
    "positive": Option("Data", "LABEL,LABEL", comma_list, "The label to detect, or several that count as one."),
    "missing": Option("Data", "COL=VALUE", comma_list, "A code that stands for a missing value. May be repeated."),
    "task": Option(
        "Data", "TASK", _text, "classify, regress, count, survival or file.py:name; guessed from the label if left out."
    ),
    "encoding": Option("Data", "NAME", _text, "A text file's encoding, if not UTF-8, UTF-16 or Windows-1252."),
    "min_count": Option("Data", "N", _whole, "A client tells nothing that fewer rows share (1; on a device, 5)."),
    "data_dir": Option("Data", "DIR", _text, "The folder with a named set's files."),
    "clients": Option("Split", "N", _whole, "Clients to divide pooled rows among (10).", True),
    "partition": Option("Split", "KIND", _text, "iid, dirichlet:ALPHA or labels:K.", True),
    "model": Option(
        "Method",
        "MODEL",
        _text,
        "linear (the default), mlp:64,32, relu:4, lenet, hf:NAME, onnx:FILE or file.py:name.",
        True,
    ),
    "loss": Option("Method", "LOSS", _text, "absolute, hinge, quantile:Q or file.py:name, in place of the usual loss."),
    "device": Option("Method", "NAME", _text, "Where a pretrained model runs: cpu (the default) or cuda."),
    "method": Option(
        "Method",
        "NAME",
        _text,
        "fedrzo (the default), auto, bayes, search, fedrzo-scalar, fedavg, fedavgm, fedadam, fedprox, fedmspp, "
        "fednewton, scaffnew, fedrzo-bilevel or "
        "file.py:name. compare also takes alone and pooled.",
        True,
    ),
    "aggregator": Option(
        "Method", "NAME", _text, "How replies are combined: mean (the default), robust, masked or file.py:name."
    ),
    "objective": Option("Method", "NAME", _text, "plain, tune-l2 or worst-class.", True),
    "rounds": Option("Method", "N", _whole, "Rounds to run (200, or as many as a budget allows)."),
    "local_steps": Option(
        "Method", "N", _whole, "A client's steps in a round (10; 5 for fedrzo-scalar and -bilevel).", True
    ),
    "batch_size": Option("Method", "N", _whole, "Rows in a step (32).", True),
    "step_size": Option("Method", "VALUE|auto", number_or_text, "The step size (auto).", True),
    "radius": Option("Method", "VALUE", _number, "FedRZO's smoothing radius (0.01).", True),
    "directions": Option("Method", "N", _whole, "FedRZO's directions in a step (1; 10 for fedrzo-scalar).", True),
    "participation": Option("Method", "SHARE", _number, "The share of clients in a round (1).", True),
    "gather": Option("Method", "N", _whole, "For clients that sleep: the first N that answer make a round."),
    "buffer": Option("Stream", "SLOTS", _whole, "Stream the rows, and store only this many at a client.", True),
    "period": Option("Stream", "ROUNDS", _whole, "Rounds for one pass over a client's rows (100).", True),
    "order": Option("Stream", "ORDER", _text, "file, time, shuffled or bursts:N.", True),
    "selector": Option(
        "Stream",
        "NAME",
        _text,
        "rehearsal (the default under fedavg), fresh (the default otherwise), fifo, reservoir, balanced, high-loss, "
        "grad-norm, fedbalancer, sld, ode, ode-rates, ode-exact, ode-last-layer, full or file.py:name.",
        True,
    ),
    "epsilon": Option("Privacy", "E", _number, "Differential privacy with this budget, for the whole run."),
    "delta": Option("Privacy", "D", _number, "Its delta (1e-5)."),
    "privacy_unit": Option("Privacy", "UNIT", _text, "What it protects: a client (the default), a row or a group."),
    "seed": Option("Run", "N", _whole, "Fixes the split and every draw (0)."),
    "out": Option("Run", "DIR", _text, "A new folder to keep the run in."),
    "start_from": Option(
        "Run", "RUN", _text, "Begin with an earlier run's model, even if it had fewer classes or columns."
    ),
    "json": Option("Run", "", _switch, "Print the result as one JSON object."),
    "threads": Option("Run", "N", _whole, "Threads to use, or Ray actors (all cores)."),
    "backend": Option("Run", "NAME", _text, "Where clients run: local (the default) or ray."),
    "max_calls": Option("Run", "N", _whole, "Stop within this many calls, tuning included."),
    "max_seconds": Option("Run", "S", _number, "Stop after this many seconds."),
    "call_timeout": Option("Run", "SECONDS", _number, "A black box's call counts as failed after this long."),
    "parallel_calls": Option("Run", "N", _whole, "Calls that search may make at once at one client (1)."),
    "eval_every": Option("Run", "N", _whole, "Rounds between evaluations (it grows as the run goes on)."),
    "diagnostics": Option("Run", "", _switch, "Record the analyses' diagnostics at each evaluation."),
}
_BROKER = {
    "invite": Option(
        "Broker", "FILE", _text, "This party's invitation, from fleet init. It stands for the Broker options."
    ),
    "broker": Option("Broker", "URL", _text, "mqtts://HOST:PORT, or mqtt://localhost:PORT in plain text."),
    "fleet": Option("Broker", "NAME", _text, "Keeps runs on one broker apart (default)."),
    "password_file": Option("Broker", "FILE", _text, "Holds the password; or set FRUGALFED_PASSWORD."),
    "ca_file": Option("Broker", "FILE", _text, "The authority that signed the broker's certificate."),
    "cert_file": Option("Broker", "FILE", _text, "A certificate to log in with, in place of a password."),
    "key_file": Option("Broker", "FILE", _text, "That certificate's key."),
    "client_id": Option("Broker", "ID", _text, "The MQTT client id, if the broker wants a certain one."),
    "insecure": Option("Broker", "", _switch, "Allow plain text to another machine."),
}
_SIMULATION_ONLY = ("data_dir", "clients", "partition", "threads", "backend")
SERVING = {
    **_BROKER,
    "clients": Option("Fleet", "N", _whole, "Devices to wait for before the first round; more may join later."),
    "deadline": Option("Fleet", "SECONDS", _number, "How long to wait for replies (60)."),
    "quorum": Option(
        "Fleet", "N|SHARE|all", number_or_text, "The devices that a round needs (all for a black box, or else 0.5)."
    ),
    "round_interval": Option("Fleet", "SECONDS", _number, "Run until stopped, with the devices that have new rows."),
    "warm_up": Option("Fleet", "ROWS", _whole, "A live device's first rows, which set the scaling (100)."),
    **{name: option for name, option in TRAINING.items() if name not in _SIMULATION_ONLY},
    "labels": Option("Fleet", "A,B", comma_list, "The classes, if the first devices may not have seen them all."),
    "client": Option("Data", "COL", _text, "Each device uses only the rows with its name in this column."),
    "test": Option("Data", "FRACTION", number_or_text, "The share that a device with a file sets aside (0.2)."),
    "out": Option("Run", "DIR", _text, "A folder to keep the run in. If the run is there, it goes on."),
}
_OWN_RULES = "What may leave this device"
JOINING = {
    "name": Option("Device", "NAME", _text, "This device's name, and its login at the broker (the file's name)."),
    "out": Option("Device", "DIR", _text, "A folder for the latest model, and the state to come back with."),
    "json": Option("Device", "", _switch, "Print the last model's figures here as one JSON object."),
    "once": Option("Device", "", _switch, "Under a server with --gather: do the open round's work, and leave."),
    "follow": Option("A live stream", "", _switch, "Read the file as it grows, through rotation."),
    "predict": Option("A live stream", "", _switch, "Print a prediction for each row as it comes, as CSV."),
    "id": Option("A live stream", "COL", _text, "The column by which a label that comes later finds its row."),
    "columns": Option(
        _OWN_RULES, "COL,COL", comma_list, "The only columns that the run may use, the label among them."
    ),
    "min_count": Option(_OWN_RULES, "N", _whole, "Tell no category, mean or figure that rests on fewer rows (5)."),
    "max_epsilon": Option(
        _OWN_RULES, "E", _number, "Refuse a run that would take this device's privacy spending past E."
    ),
    "trust_server": Option(_OWN_RULES, "", _switch, "With --max-epsilon, accept noise that only the server adds."),
    "require_masking": Option(_OWN_RULES, "", _switch, "Refuse a run whose server would see this device's updates."),
    "preview": Option(_OWN_RULES, "", _switch, "Print what this device would tell on joining, and send nothing."),
    **_BROKER,
    **{
        name: replace(SERVING[name], group="Data, where it differs from the server's")
        for name in ("label", "client", "time", "group", "event", "drop", "text", "missing", "encoding")
    },
    "test": replace(TRAINING["test"], group="Data, where it differs from the server's"),
    **{
        name: Option(
            "Parts that are not built in", "file.py:name", _text, f"This device's copy of the server's {name}."
        )
        for name in ("method", "selector", "aggregator", "task", "loss")
    },
    "model": Option(
        "Parts that are not built in", "MODEL", _text, "This device's copy: file.py:name, hf:NAME or onnx:FILE."
    ),
    "device": replace(TRAINING["device"], group="Parts that are not built in"),
}
BRIDGING = {
    "name": Option("Board", "NAME", _text, "The board's name, and its login at the broker. An invitation has it."),
    "baud": Option("Board", "N", _whole, "The port's bits a second (115200)."),
    **_BROKER,
}


def _first(options: dict[str, Option], *names: str) -> dict[str, Option]:
    """The same options, with those that a first run needs at the top of the help."""
    first = {name: replace(options[name], group="For a first run") for name in names}
    return first | {name: option for name, option in options.items() if name not in names}


TRAINING = _first(TRAINING, "label", "client", "method", "model", "rounds", "out")
SERVING = _first(SERVING, "invite", "clients", "label", "method", "model", "rounds", "out")
JOINING = _first(JOINING, "invite", "out")
OPTIONS = BRIDGING | JOINING | SERVING | TRAINING
