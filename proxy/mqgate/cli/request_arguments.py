"""The arguments with which `explain` and `who-can` describe a request."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from mqgate.addresses import parse_ip
from mqgate.config.topic_filters import with_typed_filters_read
from mqgate.policy import Request
from mqgate.policy.rule import CONNECT


def request_arguments(command: Callable[..., None]) -> Callable[..., None]:
    """Calls `command` with `config`, `request`, `address` and `listener`.

    A `ValueError` from it means that the query has no answer, which is a usage error.
    """

    @click.argument("config", type=click.Path(path_type=Path))
    @click.option("--from", "address", metavar="IP", help="The client's address.")
    @click.option("--listener", help="Default: each that has this kind of resource.")
    @click.option("--vhost", help="On a broker with vhosts. Default: /.")
    @click.option("--routing-key")
    @click.argument("action", type=str.lower)
    @click.argument("kind", type=str.lower, default="")
    @click.argument("name", required=False)
    @functools.wraps(command)
    def with_request(
        address: str | None,
        vhost: str | None,
        routing_key: str | None,
        action: str,
        kind: str,
        name: str | None,
        **others: Any,
    ) -> None:
        if action != CONNECT and (not kind or (name is None and kind != "cluster")):
            raise click.UsageError("give ACTION KIND NAME, as in: write queue orders")
        request = Request(action, kind, "" if kind == "cluster" else name or "", vhost, routing_key)
        try:
            request = with_typed_filters_read(request, others.get("user"))
            command(request=request, address=parse_ip(address) if address else None, **others)
        except ValueError as error:
            raise click.UsageError(str(error)) from None

    return with_request
