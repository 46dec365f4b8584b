"""`mqgate run`."""

from pathlib import Path

import click
import trio

from mqgate.server import main as server
from mqgate.server.doors import bind
from mqgate.server.hub import Hub
from mqgate.server.log import describe_bug
from mqgate.server.reload import Reloader


@click.command()
@click.argument("config", type=click.Path(path_type=Path))
def run(config: Path) -> None:
    """Serve until SIGTERM. Changed files take effect by themselves, and on SIGHUP."""
    server.run(config, [_admin])


async def _admin(hub: Hub, reloader: Reloader, nursery: trio.Nursery) -> None:
    if settings := hub.snapshot.settings.admin:
        from mqgate.admin import service  # a proxy without it does not pay for its memory

        tools = service.Tools(bind, describe_bug, lambda: hub.log.output.dropped)
        service.start(hub, reloader, nursery, settings.listen, tools)
