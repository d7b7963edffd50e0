"""Every pair of parts works and resumes, or is refused before any work. Ray has its cases in ray_cases.py."""

import itertools

import numpy as np
import pytest
import torch
from fleets import PATIENCE, Command, Mosquitto, free_port, started, until
from support import cli, sha
from texts import reviews

import frugalfed as ff
from frugalfed.api.building import METHODS
from frugalfed.problems.objectives import OBJECTIVES

pytestmark = pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")

# The first of each is what a pair is completed with.
PARTS = {
    "problem": ["plain", "regression", "black box", "tune-l2", "worst-class"],
    "method": ["usual", *METHODS],
    "selector": [None, ff.Rehearsal(batch=2), ff.Fresh(), ff.ODE(weighting="rates"), ff.GradientNorm(), ff.FullData()],
    "aggregator": [ff.Mean(), ff.Robust(), ff.Masked()],
    "privacy": [None, ff.Privacy(9), ff.Privacy(9, unit="row")],
    "model": ["linear", "relu", "torch", "head", "adapter", "all"],
    "backend": ["local", "mqtt"],
}
PAIRS = [
    dict(zip(kinds, values, strict=True))
    for kinds in itertools.combinations(PARTS, 2)
    for values in itertools.product(*(PARTS[kind][1:] for kind in kinds))
    # A black box has no place for these.
    if not ("black box" in values and {"selector", "model"} & set(kinds))
]
TEXT_MODELS, ROUNDS = ("head", "adapter", "all"), 3


def method_for(parts):
    usual = {"black box": "fedrzo", "tune-l2": "fedrzo-bilevel", "worst-class": "fedrzo-bilevel"}
    name = usual.get(parts["problem"], "fedrzo-scalar" if parts["model"] == "all" else "fedavg")
    method = METHODS[name if parts["method"] == "usual" else parts["method"]]
    settings = {"step_size": 1e-3, "local_steps": 1} | (
        {"directions": 2} if isinstance(method, ff.FedRZOScalar) else {}
    )
    settings |= {"lower_iterations": 4} if isinstance(method, ff.FedRZOBilevel) else {}
    return method if isinstance(method, ff.FedSearch) else type(method)(**settings)


def model_for(parts, tiny):
    if parts["model"] == "torch":
        torch.manual_seed(0)
        return ff.TorchModel(torch.nn.Linear(2, 1 if parts["problem"] == "regression" else 2))
    return (
        ff.Pretrained(tiny, tune=parts["model"])
        if parts["model"] in TEXT_MODELS
        else {"relu": ff.ReLUNetwork()}.get(parts["model"])
    )


def runner(parts, tiny, request):
    """A function of a folder and a callback, which begins the run or goes on with it."""
    method, model = method_for(parts), model_for(parts, tiny)
    shared = {"aggregator": parts["aggregator"], "privacy": parts["privacy"], "eval_every": 1, "progress": False}
    stream = parts["selector"] and ff.Stream(slots=4, period=2, selector=parts["selector"])
    reading = {"label": "score" if parts["problem"] == "regression" else "liked"}
    reading |= {"text": "review"} if parts["model"] in TEXT_MODELS else {"drop": "review"}
    rows = reviews(rows=90) | {"site": np.repeat(list("abc"), 30), "other": np.cos(np.arange(90))}
    rows |= {"score": np.sin(np.arange(90))} if parts["problem"] == "regression" else {}
    reading |= {"drop": ["liked", *["review"] * ("drop" in reading)]} if parts["problem"] == "regression" else {}
    objective = parts["problem"] if parts["problem"] in OBJECTIVES else "plain"
    box = ff.BlackBox({name: lambda x, rng, at=at: np.sum((x - at) ** 2) for at, name in enumerate("abc")}, [3.0, 3.0])

    def simulate(out, callback):
        problem = (
            box
            if parts["problem"] == "black box"
            else OBJECTIVES[objective](ff.read_table(rows, client="site", **reading), model, stream=stream)
        )
        if (out / "run.json").exists():
            return ff.resume(out, problem=problem, progress=False)
        return ff.run(problem, method, ROUNDS, out=out, callback=callback, **shared)

    def serve(out, callback):
        address, own = request.getfixturevalue("broker").address, parts["problem"] == "black box"
        problem = (
            box if own else ff.RemoteLearning(client="site", model=model, stream=stream, objective=objective, **reading)
        )
        server = started(
            ff.serve,
            problem,
            method,
            ROUNDS,
            broker=address,
            clients=3,
            quorum="all",
            out=out,
            callback=callback,
            **shared,
        )
        until(lambda: server.done() or (out / "status.json").exists())
        joining = {"broker": address} | ({} if own else {"model": model})
        devices = (
            []
            if server.done()
            else [
                started(ff.join, box if own else rows, name=name, out=out.with_name(out.name + name), **joining)
                for name in "abc"
            ]
        )
        result = server.result(PATIENCE)
        assert [sha(device.result(PATIENCE)) for device in devices] == [sha(result)] * 3
        return result

    return serve if parts["backend"] == "mqtt" else simulate


def must_be_refused(parts):
    """What the manual says cannot go together."""
    method, selector, private = method_for(parts), parts["selector"], parts["privacy"]
    box, two_levels = parts["problem"] == "black box", parts["problem"] in ("tune-l2", "worst-class")
    masked, scalar = isinstance(parts["aggregator"], ff.Masked), isinstance(method, ff.FedRZOScalar)
    return any(
        [
            two_levels != isinstance(method, ff.FedRZOBilevel),
            box and method.needs.gradients,
            isinstance(method, ff.FedSearch) and not box,
            (masked or private) and (box or two_levels or isinstance(selector, ff.ODE)),
            private and type(method) not in (ff.FedAvg, ff.FedProx, ff.FedRZO, ff.FedRZOScalar),
            private and private.unit == "row" and selector,
            private and private.unit == "client" and type(parts["aggregator"]) is not ff.Mean,
            isinstance(method, ff.FedSearch) and isinstance(parts["aggregator"], ff.Robust),
            parts["model"] == "all" and (selector or private or not scalar),
            isinstance(selector, ff.FullData) and parts["backend"] == "mqtt",
        ]
    )


def name_of(pair):
    return "+".join(
        getattr(own, "name", None) or getattr(own, "unit", None) or str(own).partition("(")[0] for own in pair.values()
    )


@pytest.mark.parametrize("pair", PAIRS, ids=name_of)
def test_a_pair_works_and_resumes_or_is_refused_before_any_work(pair, tiny, tmp_path, request):
    natural = {"search": "black box", "fedrzo-bilevel": "worst-class"}.get(pair.get("method"), "plain")
    parts = {kind: values[0] for kind, values in PARTS.items()} | pair
    parts |= (
        {}
        if ({"problem", "selector", "model"} & set(pair) and natural == "black box") or "problem" in pair
        else {"problem": natural}
    )
    run, records = runner(parts, tiny, request), []
    if must_be_refused(parts):
        with pytest.raises(ff.InputError) as refusal:
            run(tmp_path / "run", records.append)
        assert records == [] and not list(tmp_path.glob("run/checkpoint*")) and len(str(refusal.value).split()) > 6
        return
    first = run(tmp_path / "run", lambda record: record["round"] == 2)
    resumed = run(tmp_path / "run", None)
    assert (first.summary["rounds"], resumed.summary["rounds"], resumed.summary["status"]) == (2, ROUNDS, "finished")
    assert np.isfinite(resumed.x).all() and resumed.summary["skipped_rounds"] == 0
    # A private run's noise is its own folder's.
    assert parts["privacy"] or sha(resumed) == sha(run(tmp_path / "whole", None))


def test_text_with_privacy_and_masks_over_tls_killed_resumed_and_judged(tiny, tmp_path):
    port, parties = free_port(), []
    cli("fleet", "init", tmp_path / "f", "--host", "127.0.0.1", "--port", port, "--devices", "a,b,c")
    broker, model = Mosquitto(tmp_path / "f", None, port), ff.Pretrained(tiny)
    devices = [
        started(
            ff.join,
            reviews(seed, 1500),
            broker=ff.Broker.invited(tmp_path / "f" / f"{name}.toml"),
            model=model,
            out=tmp_path / name,
            max_epsilon=8,
            require_masking=True,
        )
        for seed, name in enumerate("abc")
    ]
    options = (
        "--invite f/server.toml --clients 3 --label liked --text review --method fedavg --aggregator masked --epsilon 6"
    )
    options += f" --privacy-unit row --model hf:{tiny} --rounds 20 --round-interval 0.2 --quorum all --out run"
    try:
        parties.append(server := Command(tmp_path, "serve", *options.split()))
        until(
            lambda: any(int(path.stem[-4:]) >= 3 for path in tmp_path.glob("run/checkpoint-*")) or server.process.poll()
        )
        server.kill()
        assert not (tmp_path / "run" / "summary.json").exists(), server.log
        result = started(ff.resume, tmp_path / "run").result(PATIENCE)
        assert {sha(device.result(PATIENCE)) for device in devices} == {sha(result)}
    finally:
        for party in (*parties, broker):
            party.kill()
    new = reviews(9)
    assert result.summary["epsilon"] <= 6 and np.mean(result.model.predict(new) == new["liked"]) > 0.9
    assert result.summary["accuracy"] > 0.85
    page = ff.report(tmp_path / "run").read_text()
    assert "Test accuracy" in page and "by row" in page and "secret" not in page
