"""`mqgate run`."""

from pathlib import Path

import click
import trio

from mqgate.server import main as server
from mqgate.server.reload import Reloader
from mqgate.server.supervisor import Supervisor


@click.command()
@click.argument("config", type=click.Path(path_type=Path))
def run(config: Path) -> None:
    """Serve until SIGTERM. Changed files take effect by themselves, and on SIGHUP."""
    server.run(config, [_admin])


async def _admin(supervisor: Supervisor, reloader: Reloader, nursery: trio.Nursery) -> None:
    if settings := supervisor.snapshot.settings.admin:
        from mqgate.admin import service  # a proxy without it does not pay for its memory

        service.start(supervisor, reloader, nursery, settings.listen)
