"""`mqgate rule`."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import click

from mqgate.cli import common
from mqgate.cli.common import TEXT, config_option, file_option, json_option
from mqgate.config import Snapshot, load, topic_filters
from mqgate.config.document import Document
from mqgate.config.loader import LoadResult
from mqgate.config.rules_file import read_rules
from mqgate.config.spelling import one_or_list, spell
from mqgate.diagnostics import ConfigError
from mqgate.editing import rules
from mqgate.editing.rules import Selection
from mqgate.editing.workspace import EditError, Workspace
from mqgate.policy import KINDS, Rule
from mqgate.policy.rule import ANY, RESOURCE

F = TypeVar("F", bound=Callable[..., Any])

_NAMED = (*(kind for kind in KINDS if kind != "cluster"), RESOURCE)
_force = click.option("--force", is_flag=True, help="Save even if a rules test then fails.")


def _resource_options(metavar: str, multiple: bool) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        function = click.option("--cluster", is_flag=True)(function)
        for kind in reversed(_NAMED):
            flag = f"--{kind.replace('_', '-')}"
            function = click.option(flag, metavar=metavar, type=TEXT, multiple=multiple)(function)
        return function

    return decorate


def _filters(function: F) -> F:
    function = _resource_options("NAME", multiple=False)(function)
    for flag in ("--name", "--broker", "--vhost", "--group", "--user"):
        function = click.option(flag, type=TEXT)(function)
    return function


def _select(snapshot: Snapshot, options: dict[str, Any]) -> tuple[Selection, list[Rule]]:
    names = {kind: options[kind] for kind in _NAMED if options[kind]}
    names |= {"cluster": "*"} if options["cluster"] else {}
    parts = {key: options[key] for key in ("user", "group", "vhost", "broker")}
    selection = Selection(**parts, names=names)
    found = selection.among(snapshot)
    return selection, [each for each in found if options["name"] in (None, each.name)]


def _line(found: Rule) -> str:
    keys = rules.as_written(found).items()
    short = {key: one_or_list(value) if isinstance(value, list) else value for key, value in keys}
    return f"{found.origin}: {spell(short)}"


def _save(workspace: Workspace, loaded: LoadResult, *, takes_away: bool, force: bool) -> None:
    after = workspace.validate(loaded, takes_away=takes_away)
    warnings, failures = common.new_problems(workspace.before.snapshot, after)
    if failures and not force:
        listed = "".join(f"\n{each.fault}" for each in failures)
        raise EditError(f"nothing was saved; change these tests, or give --force:{listed}")
    workspace.save()
    common.warn_after_saving(warnings, failures, loaded.faults)


@click.group()
def rule() -> None:
    """Add, remove and list rules. A running mqgate takes each change up by itself."""


@rule.command("add")
@config_option
@click.option("--name", type=TEXT, help="Shown in the log.")
@click.option("--user", "users", type=TEXT, multiple=True, help='"*" is everyone.')
@click.option("--group", "groups", type=TEXT, multiple=True)
@click.option("--allow", metavar="ACTIONS", multiple=True, help="Such as read,write.")
@click.option("--deny", metavar="ACTIONS", multiple=True)
@_resource_options("PATTERN", multiple=True)
@click.option("--routing-key", metavar="PATTERN", type=TEXT, multiple=True)
@click.option("--regex", is_flag=True, help="Names and keys are regular expressions.")
@click.option("--literal", is_flag=True, help="Names and keys hold no wildcards, and no typos.")
@click.option("--topic-permission", is_flag=True, help="Match binding keys as RabbitMQ does.")
@click.option("--declarer-only", is_flag=True, help="For the connection that declared the queue.")
@click.option("--vhost", metavar="PATTERN", type=TEXT, multiple=True)
@click.option("--broker", "brokers", type=TEXT, multiple=True)
@click.option("--listener", "listeners", type=TEXT, multiple=True)
@click.option("--from", "from", metavar="NETWORK", type=TEXT, multiple=True)
@click.option("--not-from", metavar="NETWORK", type=TEXT, multiple=True)
@click.option("--priority", type=int)
@file_option
@_force
def add(config: Path, file: Path | None, force: bool, **options: Any) -> None:
    """Add a rule. Each option that is a list in a rules file may be repeated."""
    entry = _entry(options)
    try:
        read_rules(Document.parse("", spell({"rules": [entry]}).encode()))
    except ConfigError as error:
        raise common.CommandError("; ".join(fault.cause for fault in error.faults)) from None
    with common.edit_files(config, "rules") as workspace:
        draft = workspace.open_for_adding(file)
        rules.add(draft, entry)
        loaded, takes_away = workspace.after(), "deny" in entry
        after = workspace.validate(loaded, takes_away=takes_away)
        if not (in_file := _in_file(after.policy.rules, draft.path)):
            # The top of the file is broken, so no rule in it counts.
            raise ConfigError(*loaded.faults)
        *others, added = in_file
        written = rules.as_written(added)
        if same := [each for each in others if rules.as_written(each) == written]:
            click.echo(f"already there: {_line(same[0])}")
            return
        _save(workspace, loaded, takes_away=takes_away, force=force)
    click.echo(f"added {_line(added)}")


def _in_file(found: Iterable[Rule], path: Path) -> list[Rule]:
    found = list(found)
    names = {each.origin.file for each in found}
    same = {name for name in names if Path(name).resolve() == path.resolve()}
    return [each for each in found if each.origin.file in same]


def _entry(options: dict[str, Any]) -> dict[str, object]:
    forms = [form for form in ("regex", "literal") if options[form]]
    if len(forms) > 1:
        raise click.UsageError("give --regex or --literal, not both")
    exact = options["literal"] and options["deny"]
    lists: dict[str, Any] = {
        key: [{"literal": each} if exact and each != ANY else each for each in options[key]]
        for key in ("users", "groups")
    }
    for key in ("allow", "deny"):
        lists[key] = [word.strip().lower() for each in options[key] for word in each.split(",")]
    lists["cluster"] = ["*"] if options["cluster"] else []
    for key in (*_NAMED, "routing_key"):
        lists[key] = [
            {forms[0]: each} if forms else topic_filters.typed(each) or each
            for each in options[key]
        ]
    lists |= {key: options[key] for key in ("vhost", "brokers", "listeners", "from", "not_from")}
    entry = {
        "name": options["name"],
        **{key: one_or_list(values) for key, values in lists.items() if values},
        "topic_permission": options["topic_permission"] or None,
        "declarer_only": options["declarer_only"] or None,
        "priority": options["priority"],
    }
    return {key: value for key, value in entry.items() if value is not None}


@rule.command("remove")
@config_option
@click.argument("place", metavar="[FILE:LINE]", required=False)
@_filters
@click.option("--denies", is_flag=True, help="Let the filters pick denies too.")
@click.option("--all", "every", is_flag=True, help="Needed to remove more than one.")
@_force
def remove(
    config: Path, place: str | None, denies: bool, every: bool, force: bool, **options: Any
) -> None:
    """Remove the rule at FILE:LINE or with a --name, or the allows that the filters pick.

    A rule that others share only loses the --user or --group. One that reaches beyond the other
    filters is left, and shown.
    """
    if not place and not any(options.values()):
        raise click.UsageError("say which rule: FILE:LINE, --name, or filters")
    with common.edit_files(config, "rules") as workspace:
        before, faults = workspace.before.snapshot, workspace.before.faults
        selection, found = _select(before, options)
        if place:
            path, _, line = place.rpartition(":")
            found = [each for each in _in_file(found, Path(path)) if str(each.origin.line) == line]
        elif not (denies or options["name"]):
            found = [each for each in found if each.allow]  # removing a deny grants
        picked = [each for each in found if selection.holds_all_of(each)]
        left = "".join(
            f"\nleft {_line(each)}" for each in found if not selection.holds_all_of(each)
        )
        if not picked and faults:
            raise ConfigError(*faults)
        if not picked:
            raise EditError(f"no rule is about just that; see `mqgate rule list`{left}")
        if len(picked) > 1 and not every:
            listed = "".join(f"\n{_line(each)}" for each in picked)
            raise EditError(f"give --all to remove these {len(picked)} rules:{listed}")
        rules.remove(workspace, picked, selection)
        takes_away = all(each.allow for each in picked)
        _save(workspace, workspace.after(), takes_away=takes_away, force=force)
    for each in picked:
        verb = "narrowed" if selection.leaves_others_in(each) else "removed"
        click.echo(f"{verb} {_line(each)}")
    click.echo(left.lstrip(), nl=bool(left))


@rule.command("list")
@config_option
@_filters
@json_option
def list_(config: Path, as_json: bool, **options: Any) -> None:
    """List the rules that apply to all of the filters. A user's include those of their groups."""
    _, found = _select(load(config), options)
    if as_json:
        common.print_json([each.origin._asdict() | rules.as_written(each) for each in found])
    else:
        for each in found:
            click.echo(_line(each))
