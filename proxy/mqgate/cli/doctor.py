"""`mqgate doctor`."""

from collections import Counter
from pathlib import Path

import click
import trio

from mqgate.cli import common
from mqgate.config import load
from mqgate.doctor.run import examine


@click.command()
@click.argument("config", type=click.Path(path_type=Path))
@click.option("--strict", is_flag=True, help="Exit 1 on warnings too.")
@common.json_option
@click.pass_context
def doctor(context: click.Context, config: Path, strict: bool, as_json: bool) -> None:
    """Check each broker, its service account, and the ways around the proxy.

    Run it where mqgate runs. It changes nothing. Exits 1 if it finds a problem.
    """
    findings = trio.run(examine, load(config))
    levels = Counter(finding.level for _, finding in findings)
    if as_json:
        common.print_json([{"listener": name, **each._asdict()} for name, each in findings])
    else:
        for name, finding in findings:
            click.echo(common.printable(f"{finding.level:8}{name}: {finding.text}"))
            if finding.remedy:
                click.echo(common.printable(f"{'':8}to mend: {finding.remedy}"))
        click.echo(f"{levels['problem']} problems, {levels['warning']} warnings")
    context.exit(1 if levels["problem"] or (strict and levels["warning"]) else 0)
