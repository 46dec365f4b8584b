"""What `doctor` asks one broker about its users: their secrets, rights and address rules."""

import re
import secrets
from collections.abc import Iterator

from mqgate.brokers.rocketmq.importer import acl2
from mqgate.brokers.rocketmq.importer.model import Accounts, Entry
from mqgate.brokers.rocketmq.remoting import bodies
from mqgate.brokers.rocketmq.remoting.control import ControlConnection, ping, refuses_login
from mqgate.config import Snapshot
from mqgate.diagnostics import ConfigError
from mqgate.policy import Pattern, Rule
from mqgate.runtime.frontend import Finding
from mqgate.runtime.upstream import Account
from mqgate.wire.remoting import codes, frames
from mqgate.wire.remoting.frames import Command

MAX_USERS_TRIED = 100  # at each broker, since `doctor` has only seconds for a listener
_MAX_LISTED = 10
# For each kind, the broker's word for it, and the action that it checks in place of each of ours.
_MANAGING = {"create": "create", "alter": "update", "delete": "delete"}
_BROKER_WORDS = {
    "topic": ("topic", {"write": "pub", "read": "sub", **_MANAGING}),
    "consumer_group": ("group", {"read": "sub", **_MANAGING}),
}
_PLAIN_GLOB = re.compile(r"[%a-zA-Z0-9_-]*\*?")
_OFF_THE_WHITE_LIST = "take mqgate's address out of whiteRemoteAddress in plain_acl.yml"


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(names[:_MAX_LISTED]) + more


async def _accepts(control: ControlConnection, name: str | None, secret: bytes | None) -> bool:
    """Each try has its own connection, since a broker may cache its verdict for one."""
    control.close()
    return not refuses_login(await control.call(ping(), account=Account(name, secret, "PLAIN")))


async def _is_white_listed(control: ControlConnection, name: str | None) -> bool:
    """ACL 1.0 checks neither signature nor rights from an address on a white list."""
    return await _accepts(control, name, secrets.token_bytes(16))


async def _acl_entries(control: ControlConnection) -> list[Entry] | None:
    """None if the broker does not tell them, as with ACL 1.0."""
    reply = await control.call(Command(codes.AUTH_LIST_ACL))
    if reply.code != frames.SUCCESS:
        return None
    accounts = Accounts()
    try:
        acl2.read_json("the broker", reply.body.decode(errors="replace") or "[]", accounts)
    except ConfigError:
        return None
    return list(accounts.entries)


async def examine_account(
    control: ControlConnection, broker: str, account: Account, allows: list[Rule]
) -> list[Finding]:
    """One of `upstream.accounts`, given the allows of its users."""
    if not await _accepts(control, account.username, account.password):
        return [Finding("problem", f"{broker} refuses it", "check its entry in upstream.accounts")]
    if await _is_white_listed(control, account.username):
        text = f"{broker} accepts it with a wrong secret, so no ACL limits it there"
        return [Finding("warning", text, f"switch logins on, and {_OFF_THE_WHITE_LIST}")]
    findings = [Finding("ok", f"{broker} accepts it")]
    settings = await control.call(Command(codes.GET_BROKER_CONFIG))
    if b"authorizationEnabled=false" in settings.body and b"aclEnable=true" not in settings.body:
        text = f"{broker} checks no rights, so no ACL limits it there"
        return [*findings, Finding("warning", text, "set authorizationEnabled=true there")]
    if (entries := await _acl_entries(control)) is None:
        text = f"{broker} does not list its ACLs, so they were not compared with the rules"
        return [*findings, Finding("warning", text, "compare them yourself")]
    user = await control.call(Command(codes.AUTH_GET_USER, {"username": str(account.username)}))
    if bodies.read_reply(user.body or b"{}").get("userType") == "Super":
        text = f"it is a Super user at {broker}, so no ACL limits it there"
        return [*findings, Finding("warning", text, "make it a Normal user, with its own ACL")]
    granted = [each for each in entries if each.user == account.username and each.allow]
    for rule in allows:
        if lacking := list(_lacking(rule, granted)):
            text = f"{broker} does not grant it {_listed(lacking)}, which {rule.label} allows"
            findings.append(Finding("warning", text, "add that with `mqadmin updateAcl`"))
    return findings


def _lacking(rule: Rule, granted: list[Entry]) -> Iterator[str]:
    for kind, (word, actions) in _BROKER_WORDS.items():
        for action in sorted(rule.actions_on(kind, implied=False) & actions.keys()):
            wanted = {actions[action], "all"}
            entries = [e for e in granted if e.kind in (word, "*") and wanted & set(e.actions)]
            for pattern in rule.patterns_on(kind):
                if not any(_serves(entry.name, pattern) for entry in entries):
                    yield f"{actions[action].title()} on {word.title()}:{pattern}"


def _serves(granted: str, pattern: Pattern) -> bool:
    """A name or a prefix must be covered whole. For any other pattern, an overlap will do."""
    stem = granted.removesuffix("*")
    is_prefix = stem != granted
    if pattern.form == "literal" or (
        pattern.form == "glob" and _PLAIN_GLOB.fullmatch(pattern.text)
    ):
        return pattern.text.startswith(stem) if is_prefix else pattern.text == granted
    start = re.split(r"[^%a-zA-Z0-9_-]", pattern.text)[0] if pattern.form == "glob" else ""
    return stem.startswith(start) or (is_prefix and start.startswith(stem))


async def examine_users(control: ControlConnection, broker: str, files: Snapshot) -> list[Finding]:
    """For `login: client`: whether the broker has the secrets of the users file."""
    users = [user for user in files.users.users.values() if user.passwords and not user.disabled]
    refused, white_listed = [], []
    for user in users[:MAX_USERS_TRIED]:
        for secret in user.passwords:
            if await _accepts(control, user.name, secret):
                if await _is_white_listed(control, user.name):
                    white_listed.append(user.name)
                break
        else:
            refused.append(user.name)
    tried = min(len(users), MAX_USERS_TRIED)
    text = f"{broker} accepts {tried - len(refused)} of the {tried} users that were tried"
    findings = [Finding("ok", text)]
    if refused:
        remedy = "give each the same secret there and in the users file, unless it is not for there"
        findings.append(Finding("warning", f"{broker} refuses {_listed(refused)}", remedy))
    if white_listed:
        text = f"{broker} checks no rights of {_listed(white_listed)} from mqgate's address"
        findings.append(Finding("problem", text, _OFF_THE_WHITE_LIST))
    return findings


async def examine_address_rules(control: ControlConnection, broker: str) -> list[Finding]:
    entries = await _acl_entries(control) or ()
    if not (users := sorted({entry.user for entry in entries if entry.networks})):
        return []
    text = f"{broker} has sourceIps in the ACLs of {_listed(users)}, but sees only mqgate's address"
    remedy = (
        "repeat them as `from` in the rules, as `mqgate import` does; an allow that is to stay in"
        " use must list mqgate's address"
    )
    return [Finding("warning", text, remedy)]
