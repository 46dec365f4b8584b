"""`mqgate learn`."""

import contextlib
import sqlite3
from pathlib import Path

import click

from mqgate.cli.common import CommandError
from mqgate.config import load
from mqgate.learning.bounds import Bounds
from mqgate.learning.families import TooManyNames
from mqgate.learning.log import LogReader
from mqgate.learning.name_index import NameIndex
from mqgate.learning.stored_sessions import StoredSessions
from mqgate.learning.usage import Usage
from mqgate.learning.writing import rules_file


@click.command()
@click.argument(
    "logs",
    metavar="LOG...",
    nargs=-1,
    required=True,
    type=click.Path(path_type=Path, allow_dash=True),
)
@click.option(
    "--config",
    envvar="MQGATE_CONFIG",
    show_envvar=True,
    type=click.Path(path_type=Path),
    help="The settings, mqgate.yaml. The learned rules keep its denies and stay inside its allows.",
)
@click.option("--exact", is_flag=True, help="Widen no name, not even a generated one.")
def learn(logs: tuple[Path, ...], config: Path | None, exact: bool) -> None:
    """Print rules, with tests, that allow the traffic seen in record or observe mode.

    A LOG is what `mqgate run` printed. It may end in .gz, and - is standard input.
    """
    reader, bounds = LogReader(logs), Bounds(load(config)) if config else None
    stored = StoredSessions(bounds)
    try:
        with contextlib.closing(NameIndex()) as name_index:
            usage = Usage(name_index, bounds, exact=exact)
            for access in reader:
                stored.add(access)
                if not access.stored:
                    usage.add(access)
                if reader.limited and not bounds:
                    raise CommandError(
                        "this traffic was recorded under rules whose limits the learned ones could"
                        " lose: give --config with the settings in force"
                    )
            grants = usage.grants()
    except TooManyNames as error:
        raise CommandError(str(error)) from None
    except sqlite3.Error as error:
        raise CommandError(
            f"no room for the log's names ({error}): set TMPDIR to a folder"
        ) from None
    click.echo(rules_file(grants, bounds, stored.not_learned()).encode(), nl=False)
    notes = [*reader.notes(), *stored.notes()]
    if bounds and bounds.left_out:
        notes.append(f"left out {bounds.left_out} lines of traffic that the files no longer allow")
    for note in notes:
        click.echo(f"note: {note}", err=True)
