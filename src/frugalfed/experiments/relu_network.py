"""The FedRZO paper's three experiments on its one-layer ReLU network."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

import frugalfed as ff
from frugalfed.core.types import Payload, State
from frugalfed.experiments.lab import Entry, Findings, Lab, Verdict, cell, curves, mean, step_of
from frugalfed.reports.curves import Band
from frugalfed.reports.plots import Panel

_RADII = (0.1, 0.01, 0.001)


def _falls(values: list[float]) -> bool:
    return all(later < earlier for earlier, later in pairwise(values))


def _listed(values: list[float]) -> str:
    return ", ".join(f"{value:.4f}" for value in values)


def _tuned_table(tuned: ff.Comparison) -> list[list[str]]:
    rows = [
        [name, step_of(tuned, name), cell(tuned, name, "loss"), cell(tuned, name, "accuracy")] for name in tuned.results
    ]
    return [["", "Step", "Training loss", "Test accuracy"], *rows]


def mnist(lab: Lab) -> Findings:
    problem = ff.Learning(lab.images("mnist", clients=5), ff.ReLUNetwork())
    steps = lab.some((1, 5, 10, 20))
    entries: dict[str, Entry] = {
        f"η {radius}, H {h}": ff.FedRZO(radius=radius, local_steps=h, batch_size=8) for radius in _RADII for h in steps
    }
    tuned = lab.compare(
        problem, entries | lab.own_method(), 1000, (2.5e-5, 5e-5, 1e-4, 2e-4, 4e-4, 8e-4), tune_on="loss"
    )
    losses = {radius: [mean(tuned, f"η {radius}, H {h}", "loss") for h in steps] for radius in _RADII}
    named = {radius: {f"H = {h}": f"η {radius}, H {h}" for h in steps} for radius in _RADII}
    users_curve = {name: name for name in lab.own_method()}
    return Findings(
        "MNIST, even against odd digits, 5 clients, 4 neurons, λ = 0.01, 1,000 rounds. The paper's main text was not "
        "at hand, so these settings, the values of η and H, and the batch of 8 are ours, after the paper.",
        {"Each at its best step": _tuned_table(tuned)},
        [
            Panel(curves(tuned, "loss", named[radius] | users_curve), "Rounds", "Training loss", f"η = {radius}")
            for radius in _RADII
        ],
        [
            Verdict(
                "A larger H is faster per round",
                all(map(_falls, losses.values())),
                f"at η = 0.01 the losses by H are {_listed(losses[0.01])}",
            )
        ],
    )


class _ScoredByReLU(ff.Learning):
    """A problem that trains on softplus, but is scored by the ReLU network with the same weights."""

    def sums(self, state: State, buffers: State, *, final: bool) -> Payload:
        if not hasattr(self, "_judge"):
            self._judge = ff.Learning(self.data, ff.ReLUNetwork())
        return self._judge.sums(state, buffers, final=final)


def softplus(lab: Lab) -> Findings:
    data = lab.images("mnist", clients=5)
    betas = lab.some((0.5, 1, 5, 25, 100))
    problem = ff.Learning(data, ff.ReLUNetwork())
    zeroth = ff.FedRZO(batch_size=8, local_steps=10)
    baselines = {
        kind.__name__: kind(batch_size=8, local_steps=10) for kind in (ff.FedAvg, ff.FedProx, ff.FedMSPP, ff.Scaffnew)
    }
    entries: dict[str, Entry] = {
        f"{name}, β {beta}": (_ScoredByReLU(data, ff.ReLUNetwork(softplus=beta)), method)
        for name, method in (baselines | lab.own_method()).items()
        for beta in betas
    }
    smooth = lab.compare(problem, entries, 500, (1e-4, 3e-4, 1e-3, 3e-3, 1e-2), tune_on="loss")
    direct = lab.compare(problem, {"FedRZO on ReLU": zeroth}, 500, (5e-5, 1e-4, 2e-4, 4e-4), tune_on="loss")
    names = [*baselines, *lab.own_method()]
    losses = {name: np.array([smooth.values(f"{name}, β {beta}", "loss") for beta in betas]).T for name in names}
    bands = {name: Band.of(betas, values) for name, values in losses.items()}
    fedrzo_loss = mean(direct, "FedRZO on ReLU", "loss")
    ratios = [bands[name].mean.max() / bands[name].mean.min() for name in baselines]
    rows = [[name, *(cell(smooth, f"{name}, β {beta}", "loss") for beta in betas)] for name in names]
    flat = Band.of(betas, [[value] * len(betas) for value in direct.values("FedRZO on ReLU", "loss")])
    return Findings(
        "The baselines train on softplus with sharpness β, FedRZO (η = 0.01) on ReLU, and all are scored by the ReLU "
        "loss, as in the paper. Ours: MNIST, 5 clients, 4 neurons, 10 local steps of batch 8, 500 rounds, the values "
        "of β, and the best step for each method and β.",
        {
            "ReLU training loss of the baselines": [["", *(f"β = {beta}" for beta in betas)], *rows],
            "FedRZO": _tuned_table(direct),
        },
        [
            Panel(bands | {"FedRZO on ReLU": flat}, "β", "ReLU training loss", "At the end", log_x=True),
            Panel(
                curves(smooth, "loss", {name: f"{name}, β {betas[-1]}" for name in names}) | curves(direct, "loss"),
                "Rounds",
                "ReLU training loss",
                f"β = {betas[-1]}",
            ),
        ],
        [
            Verdict(
                "The baselines are sensitive to β",
                min(ratios) > 1.1,
                f"their worst β costs {min(ratios):.2f} to {max(ratios):.2f} times the loss of their best. At its "
                f"best β the best baseline reaches {min(bands[name].mean.min() for name in baselines):.3f}, and "
                f"FedRZO {fedrzo_loss:.3f}",
            )
        ],
    )


def cifar10(lab: Lab) -> Findings:
    data = lab.images("cifar10", clients=5)
    widths = lab.some((4, 20, 100))
    steps = lab.some((1, 5, 10))
    method = ff.FedRZO(batch_size=8, local_steps=steps[-1])
    variants = {f"η {radius}, H {steps[-1]}": replace(method, radius=radius) for radius in _RADII}
    variants |= {f"η 0.01, H {h}": replace(method, local_steps=h) for h in steps}
    problems = {width: ff.Learning(data, ff.ReLUNetwork(neurons=width)) for width in widths}
    entries: dict[str, Entry] = {
        f"{width} neurons, {name}": (problem, variant)
        for width, problem in problems.items()
        for name, variant in (variants | lab.own_method()).items()
    }
    tuned = lab.compare(
        problems[4], entries, 300, (3e-6, 1e-5, 3e-5, 1e-4), tune_on="loss", eval_every=lab.rounds(300) // 6
    )

    def loss(width: int, radius: float = 0.01, h: int = steps[-1]) -> float:
        return mean(tuned, f"{width} neurons, η {radius}, H {h}", "loss")

    by_radius = [[loss(width, radius) for radius in _RADII] for width in widths]
    by_width = [loss(width) for width in widths]
    by_steps = [[loss(width, h=h) for h in steps] for width in widths]
    return Findings(
        "CIFAR-10 with 4, 20 and 100 neurons and three values of η, as in the paper. Ours: even against odd class "
        "index, 5 clients, batch 8, 300 rounds, the values of H, and the best step for each row.",
        {"Each at its best step": _tuned_table(tuned)},
        [
            Panel(
                curves(tuned, "loss", {name: f"{width} neurons, {name}" for name in (*variants, *lab.own_method())}),
                "Rounds",
                "Training loss",
                f"{width} neurons",
            )
            for width in widths
        ],
        [
            Verdict(
                "Fewer neurons do better per round",
                _falls(by_width[::-1]),
                f"the losses by neurons are {_listed(by_width)}",
            ),
            Verdict(
                "A larger H does better per round",
                all(map(_falls, by_steps)),
                f"with 4 neurons the losses by H are {_listed(by_steps[0])}",
            ),
            Verdict(
                "A smaller η is slower (by 1% or more)",
                all(row[-1] > 1.01 * row[0] for row in by_radius),
                f"with 4 neurons the losses from η = 0.1 down are {_listed(by_radius[0])}",
            ),
        ],
    )
