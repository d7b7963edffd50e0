"""The experiments by name, and their write-up."""

import time
from collections.abc import Callable
from pathlib import Path
from textwrap import fill

import frugalfed as ff
from frugalfed.config.registry import METHODS, SELECTORS, named_part
from frugalfed.core import checks
from frugalfed.core.errors import SettingError
from frugalfed.core.notices import counted
from frugalfed.experiments import (
    complexity,
    drift,
    frugal,
    hierarchical,
    ode_headline,
    ode_studies,
    ode_tables,
    relu_network,
)
from frugalfed.experiments.lab import Findings, Lab
from frugalfed.reports.formats import markdown_table
from frugalfed.reports.plots import draw

EXPERIMENTS: dict[str, tuple[str, Callable[[Lab], Findings]]] = {
    "fedrzo-mnist": ("The ReLU network on MNIST, over η and H", relu_network.mnist),
    "fedrzo-softplus": ("FedRZO against four baselines trained on softplus", relu_network.softplus),
    "fedrzo-cifar10": ("The ReLU network on CIFAR-10, over neurons, η and H", relu_network.cifar10),
    "fedrzo-hyperparameters": ("Learning the regularisation weights", hierarchical.hyperparameters),
    "fedrzo-fairness": ("Training for the worst class", hierarchical.fairness),
    "fedrzo-exchanges": ("The lower solvers' exchanges as clients are added", complexity.exchanges),
    "fedrzo-rate": ("FedRZO's error beside 1/√(mK)", complexity.rate),
    "ode-synthetic": ("ODE's headline, on the paper's kind of data", ode_headline.leaf),
    "ode-weights": ("ODE's weights where each client has its own rule", ode_headline.weights),
    "ode-fashion-mnist": ("ODE and its rivals on Fashion-MNIST with LeNet", ode_tables.fashion),
    "ode-activity": ("ODE and its rivals on activity recognition", ode_tables.activity),
    "ode-traffic": ("ODE and its rivals on network traffic", ode_tables.traffic),
    "ode-ablations": ("ODE without each of its three parts", ode_studies.ablations),
    "ode-sweeps": ("ODE over slots, local steps and participation", ode_studies.sweeps),
    "ode-default": ("The default selector against full data on four streams", ode_studies.default_selector),
    "ode-drift": ("Streams that change half-way", drift.recovery),
    "scalar-activity": ("No gradients, five samples and a few hundred bytes", frugal.activity),
}


def listing() -> str:
    return "\n".join(f"{name:24}{title}" for name, (title, _) in EXPERIMENTS.items())


def reproduce(
    name: str,
    out: Path,
    *,
    quick: bool = False,
    method: str | None = None,
    selector: str | None = None,
    seeds: int | None = None,
    data_dir: Path | None = None,
    threads: int | None = None,
) -> str:
    """Run an experiment, write NAME.md and NAME.png into `out`, and return the text."""
    checks.one_of("NAME", name, EXPERIMENTS)
    default_seeds = 2 if quick else 3
    seeds = default_seeds if seeds is None else seeds
    checks.whole("seeds", seeds)
    if selector and name.startswith("fedrzo"):
        raise SettingError("selector", f"does not apply: {name} has no stream.")
    own_method = named_part("method", method, METHODS, ff.Method) if method else None
    own_selector = named_part("selector", selector, SELECTORS, ff.Selector) if selector else None
    out.mkdir(parents=True, exist_ok=True)
    title, experiment = EXPERIMENTS[name]
    began = time.process_time()
    findings = experiment(Lab(quick, seeds, own_method, own_selector, data_dir, threads))
    minutes = (time.process_time() - began) / 60

    flags = " --quick" if quick else ""
    if seeds != default_seeds:
        flags += f" --seeds {seeds}"
    how = (
        f"Made by `frugalfed reproduce {name}{flags}` in {minutes:.1f} processor minutes. Figures are "
        f"means over {counted(seeds, 'seed')}, ± one standard deviation, and bands run from the lowest seed to the "
        "highest. A best step is never chosen on test rows."
    )
    parts = [f"# {title}"]
    if quick:
        parts.append(
            "**A quick run has embedded data and a few rounds in place of the set-up below. It shows nothing about "
            "the claims.**"
        )
    if own_method and name.startswith("ode"):
        parts.append(f"Every selector ran under your method, {type(own_method).__name__}, in place of FedAvg.")
    parts += [fill(findings.setup, 110), fill(how, 110)]
    verdicts = [
        f"- **{'Held' if verdict.held else 'Did not hold'}.** {verdict.claim}: {verdict.evidence}."
        for verdict in findings.verdicts
    ]
    if verdicts and not quick:
        parts.append("\n".join(verdicts))
    parts += [f"## {caption}\n\n{markdown_table(table[0], table[1:])}" for caption, table in findings.tables.items()]
    text = "\n\n".join([*parts, f"![{title}]({name}.png)"]) + "\n"
    (out / f"{name}.md").write_text(text, encoding="utf-8")
    (out / f"{name}.png").write_bytes(draw(findings.panels, "png"))
    return text
