from typing import Any

from frugalfed.api import options
from frugalfed.api.settings import merged, single
from frugalfed.cli.flags import with_options
from frugalfed.cli.output import finish, working


@with_options(options.SERVING, "file.py:name, for a black box's starting point and bounds. Leave it out for rows.")
def serve(**flags: Any) -> None:
    """Run the server of a fleet of devices. It holds none of their data."""
    settings = single(merged(flags))
    from frugalfed.api import deploying

    with working():
        result = deploying.serve_with(settings)
    finish(result, settings.get("json", False), settings.get("out"))
