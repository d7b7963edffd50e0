from typing import Annotated, Any

import typer

from frugalfed.cli.options import catalogue
from frugalfed.cli.options.flags import with_options
from frugalfed.cli.options.settings import merged
from frugalfed.cli.output import print_json, working


@with_options(catalogue.TRAINING)
def compare(
    *,
    seeds: Annotated[int, typer.Option(help="Seeds for each row.", metavar="N")] = 3,
    target: Annotated[float | None, typer.Option(help="The accuracy to count rounds to.", metavar="SHARE")] = None,
    **flags: Any,
) -> None:
    """Train over comma lists of methods, selectors and settings, on paired seeds.

    Each row takes its best from lists of --step-size, --radius and --set model.l2, on validation rows.
    To see whether federating was worth it, use --method fedavg,alone,pooled.
    """
    given = merged(flags)
    from frugalfed.cli.options import training

    with working():
        comparison = training.compare_lists(given, seeds, target)
    if given.get("json"):
        print_json({"target": comparison.target, "rows": comparison.rows})
    else:
        print(comparison)
