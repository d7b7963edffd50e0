from typing import Any

from frugalfed.cli.options import catalogue
from frugalfed.cli.options.flags import with_options
from frugalfed.cli.options.settings import merged, single
from frugalfed.cli.output import finish, working


@with_options(catalogue.SERVING, "file.py:name, for a black box's starting point and bounds. Leave it out for rows.")
def serve(**flags: Any) -> None:
    """Run the server of a fleet of devices. It holds none of their data."""
    settings = single(merged(flags))
    from frugalfed.cli.options import fleet

    with working():
        result = fleet.serve_with(settings)
    finish(result, settings.get("json", False), settings.get("out"))
