"""The `mqgate` command. A wrong file or call exits 2 with its cause, and no traceback."""

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any

import click

from mqgate.diagnostics import ConfigError

# Imported on use, so that `run` does not carry the other commands' libraries.
_COMMANDS = {
    "run": "run:run",
    "check": "check:check",
    "health": "health:health",
    "explain": "explain:explain",
    "who-can": "who_can:who_can",
    "init": "init:init",
    "user": "user:user",
    "rule": "rule:rule",
    "import": "importing:import_",
    "learn": "learn:learn",
    "doctor": "doctor:doctor",
    "schema": "init:schema",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, _, name = _COMMANDS[cmd_name].partition(":")
        command: click.Command = getattr(importlib.import_module(f"mqgate.cli.{module}"), name)
        return command

    def get_help(self, ctx: click.Context) -> str:
        with _reporting_config_errors():  # it imports every command, which reads the brokers' specs
            return super().get_help(ctx)

    def invoke(self, ctx: click.Context) -> Any:
        with _reporting_config_errors():
            return super().invoke(ctx)


@contextlib.contextmanager
def _reporting_config_errors() -> Iterator[None]:
    try:
        yield
        return
    except* ConfigError as errors:
        for error in errors.exceptions:
            click.echo(str(error), err=True)
    raise click.exceptions.Exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="mqgate")
def main() -> None:
    """Logins, IP rules and ACLs in front of RabbitMQ, Kafka, ActiveMQ and RocketMQ."""
