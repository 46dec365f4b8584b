"""Refusing one operation, and telling the client which rule would allow it."""

import json
import re
from typing import NoReturn

from mqgate.policy import Request, Wildcard
from mqgate.runtime.session import Session

_PLAIN_NAME = re.compile(r"[\w.:/-]+")


class Denied(Exception):
    """One operation is refused and logged. The message is for the client, in the broker's words."""


def forbidden(session: Session, reason: str, request: Request | None = None) -> Denied:
    """Log a refusal that no rule can lift, and return it."""
    session.forbid(reason, request)
    return Denied(f"User {session.user} is not authorized: {reason}")


def forbid(session: Session, reason: str, request: Request | None = None) -> NoReturn:
    raise forbidden(session, reason, request)


def rule_for(session: Session, request: Request, *others: Request) -> str:
    """A line for a rules file that allows these requests, all of one action and kind."""
    user, broker = _quoted(session.user), _quoted(session.subject.broker)
    names = ", ".join(_pattern(each.name) for each in (request, *others))
    return (
        f"{{users: {user}, brokers: {broker}, allow: {request.action}, {request.kind}: [{names}]}}"
    )


def _pattern(name: str | Wildcard) -> str:
    if isinstance(name, Wildcard):
        return _quoted(".".join("+" if word == "*" else word for word in name.text.split(".")))
    return _quoted(name) if _PLAIN_NAME.fullmatch(name) else f"{{literal: {_quoted(name)}}}"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
