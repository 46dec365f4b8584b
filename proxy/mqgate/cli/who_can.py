"""`mqgate who-can`."""

from pathlib import Path

import click

from mqgate.addresses import parse_ip
from mqgate.cli import common
from mqgate.config import load
from mqgate.doctor.reach import holders
from mqgate.policy import Request
from mqgate.policy.rule import CONNECT


@click.command("who-can")
@click.argument("config", type=click.Path(path_type=Path))
@click.option("--from", "address", metavar="IP", help="Default: from any address.")
@click.option("--listener", help="Default: each that has this kind of resource.")
@click.option("--vhost", help="On AMQP. Default: /.")
@click.option("--routing-key", help="Default: with any key.")
@common.json_option
@click.argument("action", type=str.lower)
@click.argument("kind", type=str.lower, default="")
@click.argument("name", required=False)
def who_can(
    config: Path,
    address: str | None,
    listener: str | None,
    vhost: str | None,
    routing_key: str | None,
    as_json: bool,
    action: str,
    kind: str,
    name: str | None,
) -> None:
    """List the users whom the rules let do something, each with the rule that does.

    `connect` takes no KIND, and `cluster` no NAME.
    """
    if action != CONNECT and (not kind or (name is None and kind != "cluster")):
        raise click.UsageError("give ACTION KIND NAME, as in: write queue orders")
    snapshot = load(config)
    request = Request(action, kind, "" if kind == "cluster" else name or "", vhost, routing_key)
    try:
        found = list(holders(snapshot, request, parse_ip(address) if address else None, listener))
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    if as_json:
        common.print_json([each._asdict() for each in found])
    elif found:
        rows = [(it.user, it.listener, it.rule or it.reason, ", ".join(it.only)) for it in found]
        common.print_table([("USER", "LISTENER", "BY", "ONLY"), *rows])
    else:
        click.echo("nobody", err=True)
    if snapshot.open_world:
        common.warn("users whom only a token or a certificate names are not listed")
    for each in snapshot.listeners.values():
        if each.mode == "observe" and listener in (None, each.name):
            common.warn(f"the listener {each.name!r} only observes, so there every user can")
