"""`mqgate check`."""

from pathlib import Path
from typing import NamedTuple

import click

from mqgate.config import Snapshot, load
from mqgate.faults import Fault, FileError
from mqgate.learning.log import Reader
from mqgate.learning.replay import Replay
from mqgate.policy import lint
from mqgate.protocols.inquiry import Inquiry, inquire


class Review(NamedTuple):
    """Tests come with their place in `Snapshot.tests`."""

    warnings: list[Fault]
    failed: list[tuple[int, Fault]]
    broken: list[tuple[int, Fault]]  # tests that cannot be run


@click.command()
@click.argument("config", type=click.Path(path_type=Path))
@click.option("--strict", is_flag=True, help="Exit 1 on warnings too.")
@click.option(
    "--replay",
    "logs",
    metavar="LOG",
    multiple=True,
    type=click.Path(path_type=Path, allow_dash=True),
    help="Say which of the traffic seen in observe mode would be denied. May be repeated.",
)
@click.pass_context
def check(context: click.Context, config: Path, strict: bool, logs: tuple[Path, ...]) -> None:
    """Validate every file and run the rules' tests.

    Exits 0 if all is well, 1 if a test fails or replayed traffic is denied, and 2 if a file is
    wrong.
    """
    snapshot = load(config)
    warnings, failed, broken = review(snapshot)
    for warning in warnings:
        click.echo(f"{warning.origin}: warning: {warning.cause}")
    if broken:
        raise FileError(*(fault for _, fault in broken))
    for _, failure in failed:
        click.echo(failure)
    denies_traffic = bool(logs) and _replay(snapshot, logs)
    passed = not failed and not denies_traffic and not (strict and warnings)
    click.echo(
        f"{'ok' if passed else 'failed'}: {len(snapshot.listeners)} listeners,"
        f" {len(snapshot.users.users)} users, {len(snapshot.policy.rules)} rules,"
        f" {len(snapshot.tests) - len(failed)} of {len(snapshot.tests)} tests passed,"
        f" {len(warnings)} warnings"
    )
    context.exit(0 if passed else 1)


def _replay(snapshot: Snapshot, logs: tuple[Path, ...]) -> bool:
    reader, replay = Reader(logs), Replay(snapshot)
    for sighting in reader:
        replay.add(sighting)
    for note in reader.notes():
        click.echo(f"note: {note}", err=True)
    for line in replay.report():
        click.echo(line)
    return replay.denied > 0


def review(snapshot: Snapshot) -> Review:
    warnings = lint.review(
        snapshot.policy.rules,
        users={name: user.groups for name, user in snapshot.users.users.items()},
        listeners={name: listener.broker for name, listener in snapshot.listeners.items()},
        open_world=snapshot.open_world,
    )
    found = Review([*snapshot.warnings, *warnings], [], [])
    for number, test in enumerate(snapshot.tests):
        inquiry = Inquiry(
            test.user,
            test.request,
            test.address,
            test.listener,
            test.brokers,
            test.groups,
            test.anonymous,
        )
        try:
            decision = inquire(snapshot, inquiry).decision
        except ValueError as error:
            found.broken.append((number, Fault(test.origin, str(error))))
            continue
        if decision.allowed != test.expect:
            expected = "allow" if test.expect else "deny"
            rule = f": {decision.rule.label}" if decision.rule else ""
            cause = f"test failed: expected {expected}, but {decision.reason}{rule}"
            found.failed.append((number, Fault(test.origin, cause)))
    return found
