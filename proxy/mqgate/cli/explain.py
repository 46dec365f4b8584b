"""`mqgate explain`."""

from pathlib import Path

import click

from mqgate.addresses import parse_ip
from mqgate.config import load
from mqgate.policy import Request
from mqgate.policy.rule import CONNECT
from mqgate.protocols.inquiry import Inquiry, inquire


@click.command()
@click.argument("config", type=click.Path(path_type=Path))
@click.option("--user", required=True)
@click.option("--from", "address", metavar="IP", help="The client's address.")
@click.option("--listener", help="Needed where listeners would answer differently.")
@click.option("--vhost", help="On AMQP. Default: /.")
@click.option("--routing-key")
@click.argument("action", type=str.lower)
@click.argument("kind", type=str.lower, default="")
@click.argument("name", required=False)
@click.pass_context
def explain(
    context: click.Context,
    config: Path,
    user: str,
    address: str | None,
    listener: str | None,
    vhost: str | None,
    routing_key: str | None,
    action: str,
    kind: str,
    name: str | None,
) -> None:
    """Say whether a user may do something, and which rule decides. Exits 0 for allow, 1 for deny.

    `connect` takes no KIND, and `cluster` no NAME.
    """
    if action != CONNECT and (not kind or (name is None and kind != "cluster")):
        raise click.UsageError("give ACTION KIND NAME, as in: write queue orders")
    snapshot = load(config)
    request = Request(action, kind, "" if kind == "cluster" else name or "", vhost, routing_key)
    try:
        peer = parse_ip(address) if address else None
        answer = inquire(snapshot, Inquiry(user, request, peer, listener))
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    decision = answer.decision
    click.echo(f"{'allow' if decision.allowed else 'deny'}: {decision.reason}")
    if decision.rule:
        click.echo(f"  decided by {decision.rule.label}")
    for line in snapshot.policy.explain(answer.subject, answer.request):
        click.echo(f"  {line}")
    context.exit(0 if decision.allowed else 1)
