"""What would happen to a request, for `explain`, the rules' tests and the admin API."""

from collections.abc import Sequence
from typing import NamedTuple

from mqgate.addresses import IPAddress, within
from mqgate.config import Listener, Snapshot
from mqgate.diagnostics import did_you_mean
from mqgate.identity import User
from mqgate.policy import KINDS, Decision, Request, Subject
from mqgate.policy.rule import CONNECT
from mqgate.runtime.frontend import frontend_class
from mqgate.spec import BrokerSpec, ProtocolSpec, broker_specs


class Inquiry(NamedTuple):
    user: str
    request: Request
    address: IPAddress | None = None
    listener: str | None = None
    brokers: Sequence[str] = ()
    groups: frozenset[str] | None = None  # if given, the user need not exist
    anonymous: bool = False


class Answer(NamedTuple):
    decision: Decision
    listener: str
    subject: Subject
    request: Request  # as the protocol reads it; of several that it needs, the one that decided


class DependsOnListener(ValueError):
    """One listener allows the request, and another denies it."""


class _Way(NamedTuple):
    """A listener, real or supposed."""

    name: str
    broker: str
    broker_spec: BrokerSpec
    protocol_spec: ProtocolSpec
    settings: Listener | None


def inquire(snapshot: Snapshot, inquiry: Inquiry) -> Answer:
    """Address checks and `connect` count too. Raises `ValueError` for a question with no answer."""
    _check_words(inquiry.request)
    if inquiry.groups is not None:
        user = User(inquiry.user, inquiry.groups)
    elif (known := snapshot.users.users.get(inquiry.user)) is not None:
        user = known
    else:
        hint = did_you_mean(inquiry.user, snapshot.users.users)
        raise ValueError(f"there is no user {inquiry.user!r}{hint}")
    answers, refusals = [], []
    for way in _ways(snapshot, inquiry):
        try:
            answers.append(_answer(snapshot, inquiry, user, way))
        except ValueError as refusal:  # another listener's protocol may have such an operation
            refusals.append(refusal)
    if not answers:
        raise refusals[0]
    if len({answer.decision.allowed for answer in answers}) > 1:
        names = ", ".join(answer.listener for answer in answers)
        raise DependsOnListener(f"the answer depends on the listener; name one of {names}")
    return answers[0]


def _check_words(request: Request) -> None:
    if request.action == CONNECT:
        return
    if request.kind not in KINDS:
        raise ValueError(f"{request.kind!r} is not a kind; use one of {', '.join(KINDS)}")
    if request.action not in KINDS[request.kind]:
        actions = ", ".join(KINDS[request.kind])
        raise ValueError(f"{request.action!r} does not fit {request.kind}; use one of {actions}")


def _ways(snapshot: Snapshot, inquiry: Inquiry) -> list[_Way]:
    ways = [
        _Way(name, it.broker, it.broker_spec, it.protocol_spec, it)
        for name, it in snapshot.listeners.items()
    ]
    if inquiry.listener is not None:
        if inquiry.listener not in snapshot.listeners:
            hint = did_you_mean(inquiry.listener, snapshot.listeners)
            raise ValueError(f"there is no listener {inquiry.listener!r}{hint}")
        return [way for way in ways if way.name == inquiry.listener]
    if inquiry.brokers:
        # Sidecars of several brokers may share their rules files, tests and all.
        ways = [way for way in ways if way.broker in inquiry.brokers] or [
            _Way(protocol, spec.name, spec, protocol_spec, None)
            for spec in broker_specs().values()
            if spec.name in inquiry.brokers
            for protocol, protocol_spec in spec.protocols.items()
        ]
        if not ways:
            raise ValueError(f"no listener fronts the broker {inquiry.brokers[0]!r}")
    return [way for way in ways if inquiry.request.kind in way.broker_spec.kinds] or ways


def _answer(snapshot: Snapshot, inquiry: Inquiry, user: User, way: _Way) -> Answer:
    listener, address, request = way.settings, inquiry.address, inquiry.request
    only_anonymous = bool(listener and listener.anonymous == user.name and not user.credentials)
    anonymous = inquiry.anonymous or only_anonymous
    is_super = user.super and not anonymous
    subject = Subject(user.name, user.groups, address, way.name, way.broker, anonymous, is_super)
    needs: tuple[Request, ...] = (request,)
    if request.action == CONNECT or request.kind in way.broker_spec.kinds:
        needs = frontend_class(way.protocol_spec).required(request)
    refusal = _turned_away(user, listener, address) or _not_connected(snapshot, subject, needs[0])
    answers = [
        Answer(refusal or snapshot.decide(subject, need), way.name, subject, need) for need in needs
    ]
    return next((answer for answer in answers if not answer.decision.allowed), answers[0])


def _not_connected(snapshot: Snapshot, subject: Subject, request: Request) -> Decision | None:
    """The rules on `connect` are asked at the login, and again for a vhost."""
    for vhost in (None,) if request.action == CONNECT else (None, request.vhost):
        entry = snapshot.policy.connect(subject, vhost)
        if entry.allowed or (rule := entry.rule) is None:
            continue
        # Asked with no address, any other question is about a client that has got in.
        if request.action == CONNECT:
            return entry
        if subject.address or not (rule.from_ or rule.not_from):
            return entry._replace(reason="a rule denies the connection")
    return None


def _turned_away(
    user: User, listener: Listener | None, address: IPAddress | None
) -> Decision | None:
    if user.disabled:
        return Decision(False, None, "the user is disabled")
    if address is None:
        return None
    if listener and not listener.admits(address):
        return Decision(False, None, f"the listener refuses the address {address}")
    if user.networks is not None and not within(address, user.networks):
        return Decision(False, None, f"the user may not log in from {address}")
    return None
