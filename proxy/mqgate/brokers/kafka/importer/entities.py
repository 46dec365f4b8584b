"""SCRAM verifiers and quotas, from whichever files hold them, and the quotas as mqgate's."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar

from mqgate.config.imported import Imported
from mqgate.diagnostics import ConfigError, Diagnostic, Origin
from mqgate.identity.hashes import parse_hash
from mqgate.identity.users import is_name

K = TypeVar("K")
V = TypeVar("V")

# What a quota is on: the name of a `user`, `client-id` or `ip`. None is the default of that type.
Entity = dict[str, str | None]

_QUOTA_KEYS = {"producer_byte_rate": "bytes_in", "consumer_byte_rate": "bytes_out"}
_MAX_RATE = 10**12 - 1  # the most that a rules file can say, and in effect no limit
_MAX_NAMES_IN_NOTE = 20


class Entities:
    def __init__(self) -> None:
        self.scram_users: set[str] = set()  # with those whose verifier is not shown
        self.in_zookeeper = False  # some file shows that the cluster has no KRaft
        self._verifiers: dict[tuple[str, str], tuple[str, Origin]] = {}
        self._quotas: dict[tuple[tuple[tuple[str, str | None], ...], str], tuple[float, Origin]]
        self._quotas = {}

    def add_verifier(
        self, user: str, mechanism: str, parts: tuple[object, ...], origin: Origin
    ) -> None:
        """`parts` are the iterations and, in base64, the salt, stored key and server key."""
        text = "{}${}:{}${}:{}".format(mechanism, *parts)
        try:
            parse_hash(text)
        except ValueError as error:
            raise ConfigError(Diagnostic(origin, f"a broken SCRAM credential: {error}")) from None
        self.scram_users.add(user)
        _set_once(self._verifiers, (user, mechanism), text, origin, "SCRAM credential")

    def add_quota(self, entity: Entity, key: str, value: object, origin: Origin) -> None:
        try:
            amount = float(str(value))
        except ValueError:
            amount = math.nan
        if not 0 <= amount < math.inf:
            raise ConfigError(Diagnostic(origin, "a quota must be a number, and not below zero"))
        _set_once(self._quotas, (tuple(sorted(entity.items())), key), amount, origin, "quota")

    def verifiers(self, is_used: Callable[[str], bool], notes: list[str]) -> dict[str, list[str]]:
        """Those of the mechanisms that are in use, by user, as `password_hash` takes them."""
        unused = {it for it in {mechanism for _, mechanism in self._verifiers} if not is_used(it)}
        found = defaultdict(list)
        for (user, mechanism), (text, _) in sorted(self._verifiers.items()):
            if mechanism not in unused:
                found[user].append(text)
        if unused:
            notes.append(
                f"The verifiers for {' and '.join(sorted(unused))} are left out: by the broker's"
                " settings, no listener for clients checks them."
            )
        if self.scram_users - {user for user, _ in self._verifiers}:
            notes.append(
                "A broker does not show SCRAM verifiers: give the output of kafka-dump-log.sh"
                " --cluster-metadata-decoder, or of kafka-configs.sh --zookeeper."
            )
        return found

    def translate_quotas(self, imported: Imported) -> set[str]:
        """Add the quotas to `imported`, and return the users that they name."""
        rates: dict[str, dict[str, str]] = defaultdict(dict)
        left_out: dict[tuple[str, str], list[str]] = defaultdict(list)
        for (pairs, key), (amount, _) in sorted(self._quotas.items(), key=repr):
            entity = dict(pairs)
            user = entity.get("user")
            if why := _why_left_out(entity, key, amount):
                on = (f"the default {it}" if name is None else f"{it} {name}" for it, name in pairs)
                left_out[key, why].append(" with ".join(on))
            else:
                rates[user or "*"][_QUOTA_KEYS[key]] = f"{min(round(amount), _MAX_RATE)}B/s"
        for user in sorted(rates):
            imported.quotas.append({"brokers": "kafka", "users": user, **rates[user]})
        for (key, why), names in left_out.items():
            more = len(names[_MAX_NAMES_IN_NOTE:])
            shown = "; ".join(names[:_MAX_NAMES_IN_NOTE]) + f"; and {more} more" * bool(more)
            imported.notes.append(f"The quota {key} is left out for {shown}: {why}.")
        if rates:
            imported.notes.append(
                "Kafka's quotas hold for each broker, and mqgate's for each mqgate: raise them if"
                " one mqgate serves several brokers."
            )
        return rates.keys() - {"*"}


def _why_left_out(entity: Entity, key: str, amount: float) -> str | None:
    if entity.keys() != {"user"}:
        return "mqgate's quotas go by user alone"
    if key not in _QUOTA_KEYS:
        return "mqgate has no such quota"
    if (user := entity["user"]) is not None and not is_name(user):
        return "mqgate has no user of such a name"
    return None if amount >= 1 else "mqgate's quotas are above zero"


def _set_once(
    found: dict[K, tuple[V, Origin]], key: K, value: V, origin: Origin, what: str
) -> None:
    first, first_origin = found.setdefault(key, (value, origin))
    if first != value:
        cause = f"this {what} differs from the one at {first_origin}: give only the newer file"
        raise ConfigError(Diagnostic(origin, cause))
