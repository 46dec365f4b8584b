"""What a broker offers and mqgate does not carry, for `doctor` and the log.

A stock client never sends a request that is not advertised: it fails by itself, and mqgate sees
nothing. So the operator is told what is hidden, whether or not a client has wanted it.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from mqgate.brokers.kafka.protocol.apis import ANSWERED_BY_MQGATE, APIS
from mqgate.runtime.frontend import Finding
from mqgate.runtime.listener_context import ListenerContext
from mqgate.wire.kafka.api_names import name_of
from mqgate.wire.kafka.codec import Message

_BETWEEN_BROKERS = {4, 5, 6, 7, 52, 53, 54, 56, 58, 59, 62, 63, 67, 70, 73, *range(82, 88)}
_FOR_OPERATORS = {27, 57, 64, 80, 81, 94}  # every broker has them on


class _Feature(NamedTuple):
    """It is on if the broker offers it, unless the broker has a switch for it."""

    name: str
    keys: tuple[int, ...]
    settings: tuple[str, ...] = ()  # one of which the broker must set
    since: int = 0  # the version of its APIs that brought it


_FEATURES = (
    _Feature(
        "delegation tokens",
        (38, 39, 40, 41),
        settings=("delegation.token.secret.key", "delegation.token.master.key"),
    ),
    _Feature("client telemetry", (71, 72)),
    _Feature("two-phase commit", (22,), settings=("transaction.two.phase.commit.enable",), since=6),
)
_EXPLAINED = {key for feature in _FEATURES for key in feature.keys if not feature.since}


def _newest_offered(theirs: Message) -> dict[int, int]:
    return {each.api_key: each.max_version for each in theirs.api_keys}


def _newest_carried(key: int) -> int:
    return APIS[key].highest if key in APIS else -1


def hidden_features(theirs: Message, settings: frozenset[str] = frozenset()) -> list[str]:
    """From the broker's ApiVersions response, and the names of the settings that it has on."""
    offered = _newest_offered(theirs)
    found = []
    for feature in _FEATURES:
        hidden = [
            key
            for key in feature.keys
            if _newest_carried(key) < feature.since <= offered.get(key, -1)
        ]
        if hidden and (not feature.settings or settings.intersection(feature.settings)):
            found.append(f"{feature.name} ({', '.join(map(name_of, hidden))})")
    others = offered.keys() - APIS.keys() - _EXPLAINED - _BETWEEN_BROKERS - _FOR_OPERATORS
    return [*found, *map(name_of, sorted(others))]


class HiddenFeatureLog:
    """Logs each hidden feature once, when a client first comes to a broker that has it on."""

    def __init__(self, context: ListenerContext) -> None:
        self._context = context
        self._last_response: Message = None
        self._logged: set[str] = set()

    def note(self, theirs: Message) -> None:
        if theirs is not self._last_response:
            self._last_response = theirs
            features = hidden_features(theirs)
            if not self._logged.issuperset(features):
                self._context.log("features_hidden", features=features)
                self._logged.update(features)


def findings(theirs: Message, settings: frozenset[str] = frozenset()) -> Iterator[Finding]:
    for feature in hidden_features(theirs, settings):
        text = f"the broker has on, and mqgate does not carry: {feature}"
        yield Finding("warning", text, "a client that needs it must reach the broker directly")
    offered = _newest_offered(theirs)
    if calls := sorted(_FOR_OPERATORS & offered.keys() - APIS.keys()):
        names = ", ".join(map(name_of, calls))
        yield Finding("ok", f"mqgate does not carry {names}: run those tools against the broker")
    if newer := ", ".join(_newer_versions(offered)):
        yield Finding("ok", f"mqgate does not carry {newer}: clients use an older version")


def _newer_versions(offered: Mapping[int, int]) -> Iterator[str]:
    for key, api in APIS.items():
        if offered.get(key, -1) > api.highest and key not in ANSWERED_BY_MQGATE:
            yield f"{api.name} after v{api.highest}"
