"""`mqgate health`. It reads no settings: a proxy is healthy while it runs on its last good ones."""

import http.client

import click

from mqgate.addresses import Endpoint

_SECONDS = 3


@click.command()
@click.argument("address", default="127.0.0.1:9464", envvar="MQGATE_ADMIN")
@click.option("--ready", is_flag=True, help="Also require that the brokers answer.")
@click.pass_context
def health(context: click.Context, address: str, ready: bool) -> None:
    """Ask a running proxy whether it is well. Exits 0 if so, and 1 if not.

    ADDRESS is its admin.listen. Default: $MQGATE_ADMIN, or 127.0.0.1:9464.
    """
    try:
        connection = http.client.HTTPConnection(*Endpoint.parse(address), timeout=_SECONDS)
    except (ValueError, http.client.InvalidURL) as error:
        raise click.UsageError(str(error)) from None
    try:
        connection.request("GET", "/readyz" if ready else "/healthz")
        answer = connection.getresponse()
        click.echo(answer.read(4096).decode(errors="replace").strip())
    except (OSError, http.client.HTTPException) as error:
        raise click.ClickException(f"no admin server answers at {address}: {error}") from None
    finally:
        connection.close()
    context.exit(0 if answer.status == 200 else 1)
