"""`mqgate run`."""

from pathlib import Path

import click

from mqgate.server import main as server


@click.command()
@click.argument("config", type=click.Path(path_type=Path))
def run(config: Path) -> None:
    """Serve until SIGTERM. Changed files take effect by themselves, and on SIGHUP."""
    server.run(config)
