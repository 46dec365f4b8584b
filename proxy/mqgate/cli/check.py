"""`mqgate check`."""

from collections.abc import Iterator
from pathlib import Path

import click

from mqgate.config import Snapshot, load
from mqgate.faults import Fault, FileError
from mqgate.policy import lint
from mqgate.protocols.inquiry import Inquiry, inquire


@click.command()
@click.argument("config", type=click.Path(path_type=Path))
@click.option("--strict", is_flag=True, help="Exit 1 on warnings too.")
@click.pass_context
def check(context: click.Context, config: Path, strict: bool) -> None:
    """Validate every file and run the rules' tests.

    Exits 0 if all is well, 1 if a test fails, and 2 if a file is wrong.
    """
    snapshot = load(config)
    warnings = lint.review(
        snapshot.policy.rules,
        users={name: user.groups for name, user in snapshot.users.users.items()},
        listeners={name: listener.broker for name, listener in snapshot.listeners.items()},
        open_world=False,
    )
    for warning in warnings:
        click.echo(f"{warning.origin}: warning: {warning.cause}")
    failures = list(failed_tests(snapshot))
    for failure in failures:
        click.echo(failure)
    passed = not failures and not (strict and warnings)
    click.echo(
        f"{'ok' if passed else 'failed'}: {len(snapshot.listeners)} listeners,"
        f" {len(snapshot.users.users)} users, {len(snapshot.policy.rules)} rules,"
        f" {len(snapshot.tests) - len(failures)} of {len(snapshot.tests)} tests passed,"
        f" {len(warnings)} warnings"
    )
    context.exit(0 if passed else 1)


def failed_tests(snapshot: Snapshot) -> Iterator[Fault]:
    """Raises `FileError`, after the rest, for tests that cannot be run."""
    faults = []
    for test in snapshot.tests:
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
            faults.append(Fault(test.origin, str(error)))
            continue
        if decision.allowed != test.expect:
            expected = "allow" if test.expect else "deny"
            rule = f": {decision.rule.label}" if decision.rule else ""
            yield Fault(
                test.origin, f"test failed: expected {expected}, but {decision.reason}{rule}"
            )
    if faults:
        raise FileError(*faults)
