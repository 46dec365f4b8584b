"""`mqgate explain`."""

from pathlib import Path

import click

from mqgate.addresses import IPAddress
from mqgate.cli.request_arguments import request_arguments
from mqgate.config import load
from mqgate.policy import Request
from mqgate.runtime.explain import AccessQuery, evaluate


@click.command()
@click.option("--user", required=True)
@click.option("--declarer", is_flag=True, help="Ask as the connection that declared the queue.")
@request_arguments
def explain(
    config: Path,
    request: Request,
    address: IPAddress | None,
    listener: str | None,
    user: str,
    declarer: bool,
) -> None:
    """Say whether a user may do something, and which rule decides. Exits 0 for allow, 1 for deny.

    `connect` takes no KIND, and `cluster` no NAME.
    """
    snapshot = load(config)
    request = request._replace(by_declarer=declarer)
    answer = evaluate(snapshot, AccessQuery(user, request, address, listener))
    decision = answer.decision
    click.echo(f"{'allow' if decision.allowed else 'deny'}: {decision.reason}")
    if decision.rule:
        click.echo(f"  decided by {decision.rule.label}")
    for line in snapshot.policy.explain(answer.subject, answer.request):
        click.echo(f"  {line}")
    raise click.exceptions.Exit(0 if decision.allowed else 1)
