"""`mqgate learn`."""

from pathlib import Path

import click

from mqgate.learning.log import Reader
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
def learn(logs: tuple[Path, ...]) -> None:
    """Print rules, with tests, that allow the traffic seen in observe mode.

    A LOG is what `mqgate run` printed. It may end in .gz, and - is standard input.
    """
    reader, usage = Reader(logs), Usage()
    for sighting in reader:
        usage.add(sighting)
    click.echo(rules_file(usage.grants()).encode(), nl=False)
    for note in reader.notes():
        click.echo(f"note: {note}", err=True)
