"""Every pair of parts works and resumes, or is refused before any work. Ray has its cases in ray_cases.py."""

import itertools
import runpy

import numpy as np
import pytest
import torch
from fleets import PATIENCE, started, until
from onnx_files import saved_network
from support import ROOT, sha
from texts import reviews

import frugalfed as ff
from frugalfed.config.registry import METHODS
from frugalfed.fleet.memory import MemoryTransport
from frugalfed.problems.objectives import OBJECTIVES

pytestmark = pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")

ROUNDS = 3
SELECTORS = {
    "no stream": None,
    "rehearsal": ff.Rehearsal(batch=2),
    "fresh": ff.Fresh(),
    "ode": ff.ODE(weighting="rates"),
    "grad-norm": ff.GradientNorm(),
    "full": ff.FullData(),
}
AGGREGATORS = {"mean": ff.Mean(), "robust": ff.Robust(), "masked": ff.Masked()}
PRIVACY = {
    "public": None,
    "by-client": ff.Privacy(9),
    "by-row": ff.Privacy(9, unit="row"),
    "by-group": ff.Privacy(9, unit="group"),
}
TEXT_MODELS = ("head", "adapter", "all")
Counts = runpy.run_path(ROOT / "examples" / "own_task.py")["Counts"]
# The first of each is what a pair is completed with.
PARTS = {
    "problem": [
        "plain",
        "regression",
        "count",
        "survival",
        "own-task",
        "own-loss",
        "black-box",
        "tune-l2",
        "worst-class",
    ],
    "method": ["usual", *METHODS],
    "selector": list(SELECTORS),
    "aggregator": list(AGGREGATORS),
    "privacy": list(PRIVACY),
    "model": ["linear", "relu", "torch", "formula", "onnx", *TEXT_MODELS],
    "backend": ["local", "fleet"],
    "rounds": ["together", "gather"],
}
PAIRS = [
    dict(zip(kinds, names, strict=True))
    for kinds in itertools.combinations(PARTS, 2)
    for names in itertools.product(*(PARTS[kind][1:] for kind in kinds))
    # A black box has no place for these.
    if not ("black-box" in names and {"selector", "model"} & set(kinds))
]

GRADIENT_METHODS = "fedavg fedavgm fedadam fedprox fedmspp scaffnew fednewton"
STREAMS = "rehearsal fresh ode grad-norm full"
NOT_PLAIN_FITS = "black-box tune-l2 worst-class fedrzo-bilevel"
# Each part in the first column cannot go with each in the second, and the refusal has the words of the third.
TABLE = [
    (
        "tune-l2 worst-class",
        f"fedrzo fedrzo-scalar search bayes {GRADIENT_METHODS}",
        "cannot solve a problem with a lower",
    ),
    ("regression count survival own-task own-loss black-box", "fedrzo-bilevel", "needs a problem with a lower level"),
    ("black-box", GRADIENT_METHODS, "needs gradients"),
    (
        "search bayes",
        f"regression count survival own-task own-loss {STREAMS} relu torch onnx head adapter all",
        "is for a black box",
    ),
    ("bayes", "formula", "is for a black box"),
    ("search bayes", "robust masked", "needs each client's own values"),
    ("masked", NOT_PLAIN_FITS, "Masked is for fitting a model to rows"),
    ("by-client by-row", f"{NOT_PLAIN_FITS} search bayes", "Privacy is for fitting a model to rows"),
    ("masked by-client by-row", "ode", "does not cover what the selector ode-rates uploads"),
    ("by-client by-row", "scaffnew", "cannot account for what Scaffnew releases"),
    ("by-client", "robust masked", "the server adds noise to a plain sum"),
    ("by-row", "rehearsal fresh grad-norm full", "by row cannot go with a stream"),
    ("by-row", "fedmspp", "by row cannot go with FedMSPP"),
    ("all", STREAMS, "stream cannot go with tune='all'"),
    ("all", f"tune-l2 worst-class fedrzo fedrzo-bilevel {GRADIENT_METHODS}", "trained by fedrzo-scalar alone"),
    ("all", "by-client by-row", "without differential privacy"),
    ("fednewton", "relu torch head adapter", "fits only a linear model"),
    ("formula onnx", f"{GRADIENT_METHODS} grad-norm ode tune-l2", "needs gradients"),
    ("formula onnx", "fedrzo-bilevel worst-class", "needs gradients|needs classes"),
    ("own-loss", "relu", "needs 2 outputs"),
    ("formula onnx", "count survival", "predicts a number|for classes or a plain number"),
    ("fednewton", "own-task own-loss", "does not know the loss"),
    ("fednewton", STREAMS, "cannot go with a stream"),
    ("fednewton", "robust", "needs exact sums"),
    ("fednewton", "by-client by-row", "cannot account for what FedNewton releases"),
    ("survival", f"{STREAMS} by-client by-row all", "Survival cannot go with"),
    ("gather", f"{NOT_PLAIN_FITS} search bayes scaffnew fednewton masked by-client", "gather cannot go with"),
    ("full", "fleet", "runs only in simulation"),
]
REFUSALS = {
    frozenset(pair): words
    for *sides, words in TABLE
    # Privacy by group is refused wherever privacy by row is.
    for pair in itertools.product(*(side.replace("by-row", "by-row by-group").split() for side in sides))
}


def stepped(predicted, labels):
    return abs(predicted - labels) > 0.3 if predicted.ndim == 1 else predicted.argmax(axis=1) != labels


def completed(pair):
    parts = {kind: names[0] for kind, names in PARTS.items()}
    if pair.get("method") == "fedrzo-bilevel":
        parts["problem"] = "worst-class"
    elif pair.get("method") in ("search", "bayes") and not {"selector", "model"} & set(pair):
        parts["problem"] = "black-box"
    return parts | pair


def method_for(parts):
    usual = {"black-box": "fedrzo", "tune-l2": "fedrzo-bilevel", "worst-class": "fedrzo-bilevel"}
    name = parts["method"]
    if name == "usual":
        by_values = parts["model"] in ("all", "formula", "onnx")
        name = usual.get(parts["problem"], "fedrzo-scalar" if by_values else "fedavg")
    if name in ("search", "bayes", "fednewton"):
        return METHODS[name]
    more = {"fedrzo-scalar": {"directions": 2}, "fedrzo-bilevel": {"lower_iterations": 4}}
    return type(METHODS[name])(step_size=1e-3, local_steps=1, **more.get(name, {}))


class Job:
    """One combination of parts, which `run` begins in a folder or goes on with."""

    def __init__(self, parts, request):
        self.parts = parts
        self.method = method_for(parts)
        self.numeric = parts["problem"] in ("regression", "count", "survival", "own-task")
        self.numeric |= parts["model"] == "formula"
        self.loss = {"loss": stepped} if parts["problem"] == "own-loss" else {}
        self.task = Counts() if parts["problem"] == "own-task" else None
        self.objective = parts["problem"] if parts["problem"] in OBJECTIVES else "plain"
        self.model = self._model(request)
        selector = SELECTORS[parts["selector"]]
        self.stream = selector and ff.Stream(slots=4, period=2, selector=selector)
        self.options = {
            "aggregator": AGGREGATORS[parts["aggregator"]],
            "privacy": PRIVACY[parts["privacy"]],
            "eval_every": 1,
            "progress": False,
            "gather": 3 if parts["rounds"] == "gather" else None,
        }
        self.rows = reviews(rows=90) | {"site": np.repeat(list("abc"), 30), "other": np.cos(np.arange(90))}
        self.reading = {"client": "site", "label": "liked", "drop": []}
        if self.numeric:
            self.rows["score"] = 1 + np.sin(np.arange(90))
            self.reading |= {"label": "score", "drop": ["liked"]}
        if parts["problem"] in ("count", "survival"):
            self.rows["score"] = np.arange(90) % 7
            self.reading["task"] = parts["problem"]
        if parts["problem"] == "survival":
            self.rows["died"] = np.arange(90) % 4 > 0
            self.reading["event"] = "died"
        if parts["privacy"] == "by-group":
            self.rows["patient"] = np.arange(90) // 2
            self.reading["group"] = "patient"
        if parts["model"] in TEXT_MODELS:
            self.reading["text"] = "review"
        else:
            self.reading["drop"].append("review")
        costs = {name: lambda x, rng, best=best: np.sum((x - best) ** 2) for best, name in enumerate("abc")}
        self.box = ff.BlackBox(costs, [3.0, 3.0]) if parts["problem"] == "black-box" else None

    def _model(self, request):
        name = self.parts["model"]
        if name == "torch":
            torch.manual_seed(0)
            return ff.TorchModel(torch.nn.Linear(2, 1 if self.numeric else 2))
        if name == "formula":
            return ff.Formula(lambda p, c: p["a"] + p["b"] * c["other"], {"a": (0, 3), "b": (-1, 2)})
        if name == "onnx":
            return ff.OnnxModel(saved_network(request.getfixturevalue("tmp_path") / "a.onnx", inputs=2, outputs=1))
        if name in TEXT_MODELS:
            return ff.Pretrained(request.getfixturevalue("tiny"), tune=name)
        return ff.ReLUNetwork() if name == "relu" else None

    def run(self, out, callback=None):
        return self._serve(out, callback) if self.parts["backend"] == "fleet" else self._simulate(out, callback)

    def _simulate(self, out, callback):
        problem = self.box or OBJECTIVES[self.objective](
            ff.read_table(self.rows, **self.reading), self.model, stream=self.stream, task=self.task, **self.loss
        )
        if (out / "run.json").exists():
            return ff.resume(out, problem=problem, progress=False)
        return ff.run(problem, self.method, ROUNDS, out=out, callback=callback, **self.options)

    def _serve(self, out, callback):
        transport = MemoryTransport()
        problem = self.box or ff.RemoteLearning(
            model=self.model,
            stream=self.stream,
            objective=self.objective,
            **{"task": self.task} | self.reading | self.loss,
        )
        quorum = None if self.options["gather"] else "all"
        options = {"clients": 3, "quorum": quorum, "out": out, "callback": callback} | self.options
        server = started(ff.serve, problem, self.method, ROUNDS, broker=transport, **options)
        until(lambda: server.done() or transport.links)
        if server.done():
            return server.result()
        owned = {} if self.box else {"model": self.model, "task": self.task, **self.loss}
        devices = [
            started(ff.join, self.box or self.rows, name=name, broker=transport, out=f"{out}-{name}", **owned)
            for name in "abc"
        ]
        result = server.result(PATIENCE)
        assert [sha(device.result(PATIENCE)) for device in devices] == [sha(result)] * 3
        return result


def cases(refused):
    return [
        pytest.param(pair, id="+".join(pair.values()), marks=[pytest.mark.slow] * (pair.get("model") in TEXT_MODELS))
        for pair in PAIRS
        if (frozenset(pair.values()) in REFUSALS) == refused
    ]


def test_the_table_names_only_pairs_that_are_tried():
    assert len(cases(refused=True)) == len(REFUSALS)


@pytest.mark.parametrize("pair", cases(refused=True))
def test_a_pair_in_the_table_is_refused_in_its_words_before_any_work(pair, tmp_path, request):
    records = []
    with pytest.raises(ff.InputError, match=REFUSALS[frozenset(pair.values())]):
        Job(completed(pair), request).run(tmp_path / "run", records.append)
    assert records == [] and not (tmp_path / "run").exists()


@pytest.mark.parametrize("pair", cases(refused=False))
@pytest.mark.slow
def test_any_other_pair_works_and_resumes(pair, tmp_path, request):
    job = Job(completed(pair), request)
    first = job.run(tmp_path / "run", lambda record: record["round"] == 2)
    resumed = job.run(tmp_path / "run")
    rounds = 2 if resumed.summary["stopped_by"] == "converged" and pair.get("problem") == "regression" else ROUNDS
    assert (first.summary["rounds"], resumed.summary["rounds"], resumed.summary["status"]) == (2, rounds, "finished")
    assert np.isfinite(resumed.x).all() and resumed.summary["skipped_rounds"] == 0
    # A private run's noise is its own folder's.
    assert "privacy" in pair or sha(resumed) == sha(job.run(tmp_path / "whole"))
