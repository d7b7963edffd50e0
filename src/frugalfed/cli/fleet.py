"""`frugalfed fleet`: set a fleet up, and operate a running one."""

from typing import Annotated

import typer

from frugalfed.cli.options.catalogue import comma_list
from frugalfed.cli.output import print_json, say

Folder = Annotated[str, typer.Argument(help="The broker's folder.", metavar="DIR")]
Run = Annotated[str, typer.Argument(help="The server's run folder.", metavar="RUN")]
Name = Annotated[str, typer.Argument(help="A device's name.", metavar="NAME")]


def init(
    folder: Folder,
    host: Annotated[str, typer.Option(help="The name or address that devices reach the broker at.", metavar="NAME")],
    port: Annotated[int, typer.Option(help="The broker's port.", metavar="N")] = 8883,
    devices: Annotated[str, typer.Option(help="The devices to invite.", metavar="A,B", show_default=False)] = "",
) -> None:
    """Write a broker's configuration with TLS and passwords, and an invitation for each party."""
    from frugalfed.fleet.setup.broker_folder import BrokerFolder

    names = comma_list(devices)
    BrokerFolder(folder).create(host, port, names)
    say(
        f"Wrote {folder}. Give each party only its own invitation from there. Then run:\n"
        f"  in {folder}:  mosquitto -c mosquitto.conf\n"
        f"  on the server:  frugalfed serve --invite server.toml --clients {len(names) or 'N'} --label COL --out RUN\n"
        f"  on a device:  frugalfed join FILE --invite {names[0] if names else 'NAME'}.toml"
    )


def add(folder: Folder, name: Name) -> None:
    """Invite one more device."""
    from frugalfed.fleet.setup.broker_folder import BrokerFolder

    say(f"Wrote {BrokerFolder(folder).add(name)}.")


def revoke(folder: Folder, name: Name) -> None:
    """Withdraw a device's invitation."""
    from frugalfed.fleet.setup.broker_folder import BrokerFolder

    BrokerFolder(folder).revoke(name)
    say(f"Revoked {name!r}.")


def renew(
    folder: Folder,
    host: Annotated[str | None, typer.Option(help="A new name or address for the broker.", metavar="NAME")] = None,
    port: Annotated[int | None, typer.Option(help="A new port for the broker.", metavar="N")] = None,
) -> None:
    """Make new certificates and a new password for the server. Devices keep their invitations."""
    from frugalfed.fleet.setup.broker_folder import BrokerFolder

    moved = BrokerFolder(folder).renew(host, port)
    say("Renewed. A server that has a copy of server.toml needs the new one.")
    if moved:
        say("Restart the broker. A device that can no longer reach it at its old address needs its new invitation.")


def status(
    run: Run, json: Annotated[bool, typer.Option("--json", metavar="", help="Print it as one JSON object.")] = False
) -> None:
    """Show the round, the latest figures and each device."""
    from frugalfed.fleet import orders
    from frugalfed.reports.fleet_status import status_text

    now = orders.status(run)
    if json:
        print_json(now)
    else:
        print(status_text(now))


def remove(run: Run, name: Name) -> None:
    """Take a device out of the run for good."""
    from frugalfed.fleet import orders

    say(orders.remove(run, name))


def finish(run: Run) -> None:
    """End the run now. Devices get the last model, and end too."""
    from frugalfed.fleet import orders

    say(orders.finish(run))


COMMANDS = (init, add, revoke, renew, status, remove, finish)
