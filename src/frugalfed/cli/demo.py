from collections.abc import Mapping
from typing import Annotated

import typer

from frugalfed.cli.options.settings import merged, single
from frugalfed.cli.output import finish, print_json, say, working

_FIRST = {"rounds": 500}
# Sign directions run on the first act's kernel, so a machine's first demo has no other to compile.
_SECOND = {"method": "fedrzo-scalar", "model": "mlp:32", "buffer": 5, "rounds": 500, "set": ["method.direction=signs"]}


def _as_typed(flags: Mapping[str, object]) -> str:
    return " ".join(f"--{name} {value[0] if isinstance(value, list) else value}" for name, value in flags.items())


def demo(
    json: Annotated[bool, typer.Option("--json", metavar="", help="Print the results as one JSON object.")] = False,
    out: Annotated[str | None, typer.Option(help="A new folder to keep the first run in.", metavar="DIR")] = None,
) -> None:
    """Learn to read digits with no gradients, then with five samples and a few hundred bytes too. Offline."""
    from frugalfed.cli.options import training

    results = []
    for story, flags, folder in (
        ("Ten clients learn to read digits from loss values alone", _FIRST, out),
        ("\nNow each also keeps only five samples, and sends only scalars", _SECOND, None),
    ):
        say(f"{story}:\n$ frugalfed train digits " + _as_typed(flags))
        with working():
            results.append(training.train(single(merged({"source": "digits", "out": folder} | flags))))
        if not json or results[-1].summary["status"] != "finished":
            finish(results[-1], json, folder)
    first, second = (result.summary for result in results)
    if json:
        print_json(first | {"second_act": second})
    else:
        each = second["bytes_up"] / (second["rounds"] * second["clients"])
        print(f"A client sent {each:.0f} bytes a round. The model is {4 * second['parameters']:,} bytes.")
