from typing import Any

from frugalfed.cli.options import catalogue
from frugalfed.cli.options.flags import with_options
from frugalfed.cli.options.settings import merged, single
from frugalfed.cli.output import say, working


@with_options(catalogue.BRIDGING, "The board's serial port, such as /dev/ttyUSB0, or any URL of pyserial's.")
def bridge(**flags: Any) -> None:
    """Carry the frames of one board that runs the C core, between its serial port and the broker."""
    settings = single(merged(flags))
    from frugalfed.cli.options import fleet

    with working():
        checksum = fleet.bridge_with(settings)
    say(f"The run has ended. The board's model has the checksum {checksum:08x}.")
