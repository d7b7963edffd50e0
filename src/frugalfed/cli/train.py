from typing import Any

from frugalfed.api import options
from frugalfed.api.settings import merged, single
from frugalfed.cli.flags import with_options
from frugalfed.cli.output import finish, working


@with_options(options.TRAINING)
def train(**flags: Any) -> None:
    """Train one model, or solve one problem."""
    settings = single(merged(flags))
    from frugalfed.api import commands

    with working():
        result = commands.train(settings)
    finish(result, settings.get("json", False), settings.get("out"))
