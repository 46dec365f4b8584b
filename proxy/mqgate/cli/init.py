"""`mqgate init` and `mqgate schema`."""

import os
import shlex
from pathlib import Path

import click

from mqgate.addresses import Endpoint
from mqgate.cli.common import TEXT, CommandError
from mqgate.config import Files, load
from mqgate.diagnostics import ConfigError, Diagnostic, Origin
from mqgate.editing import saving, schemas, starter, users
from mqgate.spec import BrokerSpec, broker_for, broker_specs, brokers_speaking, protocol_names

_WITH_LOOKUPS = " or ".join(
    name
    for broker in broker_specs().values()
    for name, protocol in broker.protocols.items()
    if protocol.lookups
)


@click.command()
@click.argument("protocol", type=click.Choice(protocol_names(), case_sensitive=False))
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path, file_okay=False))
@click.option(
    "--broker-type",
    type=click.Choice(list(broker_specs()), case_sensitive=False),
    help="Default: the protocol's usual broker, if it has one.",
)
@click.option("--listen", metavar="IP:PORT", type=Endpoint.parse, help="Default: on loopback.")
@click.option("--upstream", metavar="HOST:PORT", type=Endpoint.parse, help="The broker.")
@click.option(
    "--name-server",
    metavar="HOST:PORT",
    type=Endpoint.parse,
    help=f"For {_WITH_LOOKUPS}. Default: its usual port on the upstream's host.",
)
@click.option("--plaintext", is_flag=True, help="Accept listening beyond loopback without TLS.")
@click.option(
    "--record", is_flag=True, help="Enforce the rules, and log each access to learn from."
)
@click.option("--observe", is_flag=True, help="Likewise, but forward what the rules deny.")
@click.option(
    "--client-logins",
    is_flag=True,
    help="Pass each client's own login on to the broker. Start here if the broker has logins.",
)
@click.option("--user", type=TEXT, default="app", show_default=True, help="The first user.")
def init(
    protocol: str,
    folder: Path,
    broker_type: str | None,
    listen: Endpoint | None,
    upstream: Endpoint | None,
    name_server: Endpoint | None,
    plaintext: bool,
    record: bool,
    observe: bool,
    client_logins: bool,
    user: str,
) -> None:
    """Write settings, a first user and example rules into DIR."""
    if record and observe:
        raise click.UsageError("give --record or --observe, not both")
    broker = _choose_broker(protocol, broker_type)
    spec, example = broker.protocols[protocol], starter.of(broker, protocol)
    if name_server and not spec.lookups:
        raise click.UsageError(f"--name-server is only for {_WITH_LOOKUPS}; give --upstream")
    if client_logins and not spec.relayed_mechanisms:
        raise click.UsageError(f"mqgate cannot pass on a client's login for {protocol}")
    mode = "record" if record else "observe" if observe else "enforce"
    listen = listen or Endpoint("127.0.0.1", spec.listen_port)
    upstream = upstream or Endpoint("127.0.0.1", spec.broker_port)
    if not listen.is_loopback and not plaintext:
        raise CommandError(
            f"passwords would cross the network unencrypted to {listen}: give --plaintext to"
            " accept that, or leave --listen out and set it in the file together with `tls`"
        )
    config, password = folder / "mqgate.yaml", users.random_password()
    settings = starter.settings(
        broker,
        protocol,
        listen,
        upstream,
        user,
        plaintext=plaintext,
        mode=mode,
        name_server=name_server,
        client_logins=client_logins,
    )
    rules = starter.rules(example, for_everyone=client_logins)
    public = {config: settings.encode(), folder / "rules.yaml": rules.encode()}
    for kind in schemas.KINDS:
        path = folder / starter.SCHEMAS / f"{kind}.schema.json"
        public[path] = schemas.schema_text(kind).encode()
    if client_logins:
        listed = starter.USERS_WHO_SIGN if spec.signs_requests else starter.USERS_OF_THE_BROKER
        private = {folder / "users.yaml": listed.encode()}
        load(config, Files(public | private))
        _write(folder, public, private)
        click.echo(_client_login_steps(config, listen, spec.signs_requests))
        return
    stored = users.stored(password.encode(), spec.signs_requests)
    private = {folder / "users.yaml": starter.users(user, stored)}
    if example.account_commands:
        private[folder / starter.ACCOUNT_FILE] = f"{users.random_password()}\n".encode()
    load(config, Files(public | private))
    _write(folder, public, private)

    click.echo(f"wrote {config}, users.yaml and rules.yaml")
    click.echo(f"user: {user}\npassword, shown only now: {password}\n")
    if spec.relayed_mechanisms:
        click.echo("If the broker has logins, the safest start is `init --client-logins`: it keeps")
        click.echo("its users, ACLs and quotas in force. These files use one shared account.\n")
    if example.account_commands:
        secret = shlex.quote(str(folder / starter.ACCOUNT_FILE))
        click.echo("Give mqgate its account on the broker:")
        for command in example.account_commands:
            click.echo(f"  {command.format(account=starter.ACCOUNT, password_file=secret)}")
    quoted = shlex.quote(str(config))
    click.echo(f"Check, start, and point clients at {listen}:")
    click.echo(f"  mqgate doctor {quoted}\n  mqgate run {quoted}")
    if broker.importer:
        click.echo(_adoption_steps(broker, config, mode))


def _client_login_steps(config: Path, listen: Endpoint, signs_requests: bool) -> str:
    quoted = shlex.quote(str(config))
    secrets = (
        "Requests are signed, so users.yaml needs each user's secret: use `mqgate import`, or\n"
        "`mqgate user add --recoverable`. For its look-ups, mqgate needs an account of its own\n"
        f"at the broker: put that under `upstream` in {quoted}.\n"
    )
    return (
        f"wrote {config}, users.yaml and rules.yaml\n"
        "Clients log in as they do at the broker, whose ACLs and quotas stay in force.\n"
        f"{secrets if signs_requests else ''}"
        "The broker will see mqgate's address: repeat its address rules as `from` in these files.\n"
        f"Check, start, and point clients at {listen}:\n"
        f"  mqgate doctor {quoted}\n  mqgate run {quoted}"
    )


def _choose_broker(protocol: str, broker_type: str | None) -> BrokerSpec:
    speakers = brokers_speaking(protocol)
    if broker_type is None and len(speakers) == 1:
        return speakers[0]
    try:
        return broker_for(protocol, broker_type)
    except ValueError as error:
        raise click.UsageError(str(error).replace("broker_type", "--broker-type")) from None


def _adoption_steps(broker: BrokerSpec, config: Path, mode: str) -> str:
    folder, settings, rules = (
        shlex.quote(str(path)) for path in (config.parent, config, config.with_name("rules.yaml"))
    )
    account = f"  # put mqgate's account at the broker under `upstream` in {settings}\n"
    recording = "" if mode == "record" else f"  # set `mode: record` in {settings}\n"
    return (
        "\nIf the broker has users and ACLs of its own, carry them over first, then narrow them\n"
        "to what is used. Nobody gains a right on the way:\n"
        f"  mqgate import {broker.name} {broker.starter.acl_files} --out {folder} --force\n"
        f"{'' if broker.starter.account_commands else account}{recording}"
        f"  mqgate run {settings} > recorded.log\n"
        f"  mqgate learn recorded.log --config {settings} > learned.yaml\n"
        f"  mv learned.yaml {rules}  # once you have read it\n"
        f"  mqgate check {settings} --replay recorded.log"
    )


def _write(folder: Path, public: dict[Path, bytes], private: dict[Path, bytes]) -> None:
    with saving.reporting_os_errors(folder, "write there"):
        folder.mkdir(parents=True, exist_ok=True)
        with saving.locked([folder]):
            ours = [path for path in public | private if path.parent == folder]
            if taken := [path for path in ours if os.path.lexists(path)]:
                cause = "this file exists; choose another folder"
                raise ConfigError(*(Diagnostic(Origin(str(path)), cause) for path in taken))
            (folder / starter.SCHEMAS).mkdir(exist_ok=True)
            saving.save(private, saving.PRIVATE)
            saving.save(public, saving.PUBLIC)


@click.command()
@click.argument("kind", type=click.Choice(schemas.KINDS, case_sensitive=False))
def schema(kind: str) -> None:
    """Print the JSON Schema of a kind of file, for editors."""
    click.echo(schemas.schema_text(kind), nl=False)
