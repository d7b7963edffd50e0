"""Give a command its options from a table of them."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from frugalfed.cli.options.catalogue import Option

Command = Callable[..., None]
_SOURCE = "A file, a folder with a file a client, file.py:name, or a named set such as digits or mnist."
_SET = "Any other setting, as in method.difference=central. May be repeated."


class _PlainHelp:
    """Typer shows a type beside a switch that has no metavar, and its own --help has none."""

    def get_help_option(self, ctx: Any) -> Any:
        option = super().get_help_option(ctx)  # type: ignore[misc]
        option.metavar = ""
        return option


class Leaf(_PlainHelp, TyperCommand):
    """A command."""


class Group(_PlainHelp, TyperGroup):
    """A command that has commands of its own."""


def _parameter(name: str, kind: Any, info: Any, default: Any = None) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, info])


def with_options(options: dict[str, Option], source: str = _SOURCE) -> Callable[[Command], Command]:
    """They reach the command's `**flags` as text, and are typed along with a config file's values."""
    return lambda command: _with_options(command, options, source)


def _with_options(command: Command, options: dict[str, Option], source: str) -> Command:
    parameters = [_parameter("source", str | None, typer.Argument(help=source, metavar="SOURCE", show_default=False))]
    declared = inspect.signature(command).parameters.values()
    parameters += [parameter for parameter in declared if parameter.kind is parameter.KEYWORD_ONLY]
    for name, option in options.items():
        flag = "--" + name.replace("_", "-")
        info = typer.Option(
            flag, help=option.help, metavar=option.value, rich_help_panel=option.group, show_default=False
        )
        if option.is_switch:
            parameters.append(_parameter(name, bool, info, False))
        else:
            parameters.append(_parameter(name, (list[str] if option.is_list else str) | None, info))
    parameters += [
        _parameter(
            "config", str | None, typer.Option(help="A TOML file of these options.", metavar="FILE", show_default=False)
        ),
        _parameter("set", list[str] | None, typer.Option(help=_SET, metavar="NAME=VALUE", show_default=False)),
    ]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command
