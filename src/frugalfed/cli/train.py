from typing import Any

from frugalfed.cli.options import catalogue
from frugalfed.cli.options.flags import with_options
from frugalfed.cli.options.settings import merged, single
from frugalfed.cli.output import finish, working


@with_options(catalogue.TRAINING)
def train(**flags: Any) -> None:
    """Train one model, or solve one problem."""
    settings = single(merged(flags))
    from frugalfed.cli.options import training

    with working():
        result = training.train(settings)
    finish(result, settings.get("json", False), settings.get("out"))
