"""ACLs, SCRAM credentials and quotas.

With `login: client` these requests pass to the broker, which knows who asks. Otherwise the broker's
own would not apply to mqgate's clients, and changing them with a shared account could open a way
around mqgate. So mqgate describes its own rules, users and quotas, and changes nothing.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

from mqgate.brokers.kafka import permissions
from mqgate.brokers.kafka.acl_view import AclView
from mqgate.brokers.kafka.acl_view.acl_list import MAX_ACLS, AclList, TooManyAcls
from mqgate.brokers.kafka.protocol.call import Call, Handler
from mqgate.identity import User
from mqgate.identity.hashes import SCRAM_ITERATIONS
from mqgate.policy.narrowed import NarrowedPolicy
from mqgate.policy.quotas import BYTES_IN, BYTES_OUT
from mqgate.policy.rule import ANY
from mqgate.runtime.admission import ListenerRef, subject_of
from mqgate.wire.kafka import acls, codes
from mqgate.wire.kafka.acls import Binding, BindingFilter
from mqgate.wire.kafka.codec import Fields, Message

_DENIED = {"error_code": codes.CLUSTER_DENIED, "error_message": codes.DENIED_MESSAGE}
_MECHANISMS = {1: "SCRAM-SHA-256", 2: "SCRAM-SHA-512"}
_QUOTA_KEYS = {BYTES_IN: "producer_byte_rate", BYTES_OUT: "consumer_byte_rate"}
_EXACT_ENTITY, _DEFAULT_ENTITY = 0, 1  # match types; the third is any entity of a type
_BYTES_PER_USER = 1500  # in an answer on SCRAM credentials or quotas, while it is built

Refusal = Callable[[Message, Fields], Fields]  # a request and an error, to the whole response


def _error(code: int, message: str) -> Fields:
    return {"error_code": code, "error_message": message}


# Describing


class _NoRoom(Exception):
    pass


def _charge(call: Call, size: int) -> None:
    """A short request asks for a long answer, which must fit its user's share of the memory.

    It cannot wait for room, since two answers that are half built would wait for each other.
    """
    memory, connection = call.session.memory, call.state.filter
    if connection.held_bytes + size > memory.held + memory.room:
        raise _NoRoom
    call.held_bytes += size
    connection.hold(size)


def _describing(action: str, describe: Handler, refusal: Refusal) -> Handler:
    async def handle(call: Call, request: Message) -> Message:
        session, needed = call.session, permissions.cluster(action)
        if not session.allows(needed):
            return await call.compute(lambda: call.answer(**refusal(request, _DENIED)))
        if call.state.sasl.relay:
            return await call.forward(request)
        # Observing gives a client no more than it had, and it never had mqgate's files.
        if session.observing and not session.context.snapshot.decide(session.subject, needed)[0]:
            return call.answer()
        try:
            return await describe(call, request)
        except _NoRoom:
            cause = "The answer does not fit your share of mqgate's limits.memory: ask for less."
        error = _error(codes.POLICY_VIOLATION, cause)
        return await call.compute(lambda: call.answer(**refusal(request, error)))

    return handle


def _acl_filter(entry: Message) -> BindingFilter:
    return BindingFilter(
        entry.resource_type_filter,
        entry.resource_name_filter,
        entry.pattern_type_filter,
        entry.principal_filter,
        entry.host_filter,
        entry.operation,
        entry.permission_type,
    )


async def _rules(call: Call, request: Message) -> Message:
    session, wanted = call.session, _acl_filter(request)
    snapshot = session.context.snapshot
    if acls.UNKNOWN in wanted:
        return call.answer(**_error(codes.INVALID_REQUEST, "The filter has an UNKNOWN part."))
    if isinstance(snapshot.policy, NarrowedPolicy):
        cause = "mqgate cannot list its rules while a file is broken: run `mqgate check`."
        return call.answer(**_error(codes.POLICY_VIOLATION, cause))
    found = AclList(partial(_charge, call))
    view = AclView(snapshot, session.listener, wanted, call.pace, found)
    try:
        await view.fill()
    except TooManyAcls:
        cause = f"mqgate's rules come to over {MAX_ACLS:,} ACLs: ask for one principal or resource."
        return call.answer(**_error(codes.POLICY_VIOLATION, cause))
    call.cluster.left_out_acls.note(session, snapshot, view.left_out)
    response = call.answer()
    response.resources = found.resources()
    return response


def _scram_credentials(user: User) -> list[Fields]:
    """A password that is stored as typed serves both mechanisms."""
    found = []
    for code, mechanism in _MECHANISMS.items():
        verifiers = user.verifiers(mechanism)
        if verifiers or user.passwords:
            iterations = verifiers[0].iterations if verifiers else SCRAM_ITERATIONS
            found.append({"mechanism": code, "iterations": iterations})
    return found


async def _users(call: Call, request: Message) -> Message:
    users, results = call.session.context.snapshot.users.users, []
    asked = Counter(each.name for each in request.users or ())
    for name in asked or users:
        await call.pace()
        credentials = _scram_credentials(users[name]) if name in users else []
        if credentials or asked:
            _charge(call, _BYTES_PER_USER)
        if asked[name] > 1:
            results.append({"user": name, **_error(codes.DUPLICATE_RESOURCE, "Named twice.")})
        elif credentials:
            results.append({"user": name, "error_message": None, "credential_infos": credentials})
        elif asked:
            cause = "mqgate has no SCRAM credential for this user."
            results.append({"user": name, **_error(codes.RESOURCE_NOT_FOUND, cause)})
    return await call.compute(lambda: call.answer(results=results))


def _selects_user(component: Message, name: str) -> bool:
    if component.entity_type != "user":
        return False
    if component.match_type == _EXACT_ENTITY:
        return bool(name != ANY and name == component.match)
    return component.match_type != _DEFAULT_ENTITY or name == ANY


async def _quotas(call: Call, request: Message) -> Message:
    """The rates in bytes: the default, and each user's that come from another entry."""
    snapshot, listener = call.session.context.snapshot, ListenerRef.of(call.session.listener)
    components, entries = request.components, []
    if len(components) > 1 or (request.strict and not components):
        return call.answer(entries=[])  # each quota here is on a user alone
    listed = snapshot.users.users
    default = snapshot.quotas.of(subject_of(User(ANY), None, listener, anonymous=False))
    named = sorted({name for entry in snapshot.quotas.entries for name in entry.users})
    for name in dict.fromkeys((ANY, *listed, *named)):
        await call.pace()
        if components and not _selects_user(components[0], name):
            continue
        subject = subject_of(listed.get(name) or User(name), None, listener, anonymous=False)
        values = [
            {"key": _QUOTA_KEYS[key], "value": limit.amount}
            for key, limit in snapshot.quotas.of(subject).items()
            if key in _QUOTA_KEYS
            and (name == ANY or key not in default or limit.origin != default[key].origin)
        ]
        if values:
            _charge(call, _BYTES_PER_USER)
            entity = {"entity_type": "user", "entity_name": None if name == ANY else name}
            entries.append({"entity": [entity], "values": values})
    return await call.compute(lambda: call.answer(entries=entries))


describe_acls = _describing("describe", _rules, lambda request, error: error)
describe_scram = _describing(
    "describe",
    _users,
    lambda request, error: {**error, "results": [error] * len(request.users or ())},
)
describe_quotas = _describing(
    "describe-configs", _quotas, lambda request, error: {**error, "entries": None}
)


# Changing


async def _change(
    action: str,
    advice: str,
    refusal: Refusal,
    changes: Callable[[Message], Iterable[Fields]],
    call: Call,
    request: Message,
) -> Message:
    """`changes` gives the fields of a `changed` event for each entry, with no secret in them."""
    session, needed = call.session, permissions.cluster(action)
    if not session.allows(needed):
        error = _DENIED
    elif call.state.sasl.relay:
        for fields in changes(request):
            await call.pace()
            session.changed(needed, **fields)
        return await call.forward(request)
    else:
        session.forbid(f"{call.header.api} passes to the broker only with `login: client`", needed)
        error = _error(codes.POLICY_VIOLATION, advice)
    return await call.compute(lambda: call.answer(**refusal(request, error)))


def _acl_changes(change: str, entries: Iterable[Binding | BindingFilter]) -> Iterable[Fields]:
    return ({"change": change, "acl": acls.describe(each)} for each in entries)


def _created_acls(request: Message) -> Iterable[Fields]:
    bindings = (
        Binding(
            each.resource_type,
            each.resource_name,
            each.resource_pattern_type,
            each.principal,
            each.host,
            each.operation,
            each.permission_type,
        )
        for each in request.creations
    )
    return _acl_changes("create", bindings)


def _changed_credentials(request: Message) -> Iterable[Fields]:
    for change, entries in (("delete", request.deletions), ("alter", request.upsertions)):
        for each in entries:
            mechanism = _MECHANISMS.get(each.mechanism, "UNKNOWN")
            yield {"change": change, "scram_user": each.name, "settings": [mechanism]}


def _changed_quotas(request: Message) -> Iterable[Fields]:
    for entry in () if request.validate_only else request.entries:
        entity = ",".join(
            f"{each.entity_type}={'<default>' if each.entity_name is None else each.entity_name}"
            for each in entry.entity
        )
        yield {"change": "alter", "quota_of": entity, "settings": [op.key for op in entry.ops]}


def _no_credentials_changed(request: Message, error: Fields) -> Fields:
    names = {each.name for each in (*request.deletions, *request.upsertions)}
    return {"results": [{"user": name, **error} for name in sorted(names)]}


def _no_quotas_changed(request: Message, error: Fields) -> Fields:
    return {"entries": [{"entity": entry.entity, **error} for entry in request.entries]}


_USE_RULES = "mqgate's rules decide access here. Change them with `mqgate rule`."
create_acls = partial(
    _change,
    "alter",
    _USE_RULES,
    lambda request, error: {"results": [error] * len(request.creations)},
    _created_acls,
)
delete_acls = partial(
    _change,
    "alter",
    _USE_RULES,
    lambda request, error: {"filter_results": [error] * len(request.filters)},
    lambda request: _acl_changes("delete", map(_acl_filter, request.filters)),
)
alter_scram = partial(
    _change,
    "alter",
    "mqgate checks the logins here. Change them with `mqgate user`.",
    _no_credentials_changed,
    _changed_credentials,
)
alter_quotas = partial(
    _change,
    "alter-configs",
    "mqgate keeps the quotas here. Change them under `quotas` in its rules file.",
    _no_quotas_changed,
    _changed_quotas,
)
