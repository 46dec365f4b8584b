"""What the commands that list and edit share."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import click

from mqgate.cli.check import warnings_of
from mqgate.config import Snapshot
from mqgate.config.spelling import escape
from mqgate.diagnostics import Diagnostic
from mqgate.editing.workspace import EditError, Workspace, editing
from mqgate.runtime.rule_tests import Failure, failures

config_option = click.option(
    "--config",
    required=True,
    envvar="MQGATE_CONFIG",
    show_envvar=True,
    type=click.Path(path_type=Path),
    help="The settings, mqgate.yaml.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
file_option = click.option(
    "--file",
    type=click.Path(path_type=Path, dir_okay=False),
    help="Which file to add to, where there are several. It may be new.",
)


class CommandError(click.ClickException):
    exit_code = 2


class NonEmptyText(click.ParamType[str]):
    name = "text"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if not value or any("\ud800" <= each <= "\udfff" for each in value):
            self.fail("expected UTF-8 text that is not empty", param, ctx)
        return value


TEXT = NonEmptyText()


@contextlib.contextmanager
def edit_files(config: Path, role: str) -> Iterator[Workspace]:
    try:
        with editing(config, role) as workspace:
            yield workspace
    except EditError as error:
        raise CommandError(str(error)) from None


def warn(text: object) -> None:
    click.echo(f"warning: {printable(str(text))}", err=True)


def new_problems(before: Snapshot, after: Snapshot) -> tuple[list[Diagnostic], list[Failure]]:
    """The warnings, and the tests that fail or cannot run, that a change brings."""
    known = {(each.origin.file, each.cause) for each in warnings_of(before)}
    # A change moves lines, but it neither adds nor removes tests.
    failing = {each.number for each in failures(before)}
    return (
        [each for each in warnings_of(after) if (each.origin.file, each.cause) not in known],
        [each for each in failures(after) if each.number not in failing],
    )


def warn_after_saving(
    warnings: Iterable[Diagnostic], failed: Sequence[Failure], faults: Sequence[Diagnostic]
) -> None:
    """`faults` are those that the files had before the change too."""
    for each in (*warnings, *(failure.fault for failure in failed), *faults):
        warn(each)
    if faults or any(failure.fatal for failure in failed):
        warn("until that is mended, mqgate will not start, and a running one grants nothing new")


def printable(text: str) -> str:
    """Names may hold what a terminal would take for a command."""
    return "".join(each if each.isprintable() else escape(each) for each in text)


def print_json(data: object) -> None:
    click.echo(json.dumps(data, indent=2))


def print_table(rows: Iterable[Sequence[str]]) -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
