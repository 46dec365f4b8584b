"""MQTT filters that are written as globs, or under the key of another broker."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from mqgate.config import topic_filters
from mqgate.config.mistakes.mistake import Mistake
from mqgate.config.settings import Settings
from mqgate.config.spelling import spell
from mqgate.policy import Pattern, Rule
from mqgate.policy.rule import KIND_WITH_KEYS, RESOURCE
from mqgate.spec import BrokerSpec, FilterSyntax

_Syntaxes = list[tuple[BrokerSpec, FilterSyntax]]


class FilterChecker:
    def __init__(self, settings: Settings) -> None:
        self._listeners = settings.listeners
        self._syntaxes = list(topic_filters.syntaxes())
        self._keys = {KIND_WITH_KEYS, RESOURCE, *(syntax.key for _, syntax in self._syntaxes)}

    def of(self, rule: Rule) -> Iterator[Mistake]:
        for key, patterns in {**rule.resources, "routing_key": rule.routing_keys}.items():
            for pattern in patterns if key in self._keys else ():
                if pattern.written:
                    yield from self._under_wrong_key(rule, key, pattern)
                elif pattern.form == "glob" and "/" in pattern.text:
                    yield from self._written_as_glob(rule, key, pattern.text)

    def _served(self, rule: Rule) -> _Syntaxes:
        """Of the MQTT listeners that the rule holds on."""
        reached = {
            (each.broker_type, each.protocol)
            for each in self._listeners
            if rule.holds_on(each.name, each.broker)
        }
        return [each for each in self._syntaxes if (each[0].name, each[1].protocol) in reached]

    def _under_wrong_key(self, rule: Rule, key: str, pattern: Pattern) -> Iterator[Mistake]:
        assert pattern.written
        served = self._served(rule)
        if served and all(syntax.key != key for _, syntax in served):
            text = pattern.written.text
            cause = f"no MQTT listener here is asked about a {key}: write {_advice(served, text)}"
            yield Mistake(rule, cause, _meant(rule, served, text))

    def _written_as_glob(self, rule: Rule, key: str, text: str) -> Iterator[Mistake]:
        served = self._served(rule)
        fitting = served or [each for each in self._syntaxes if each[1].key == key]
        advice = _advice(fitting or self._syntaxes, text)
        if not {"+", "#"}.isdisjoint(text.split("/")):
            cause = (
                f"{text!r} is an MQTT filter, which a glob would take for plain text: write"
                f" {advice}. For that very text, write `{spell({'literal': text})}`"
            )
            # Such an allow grants too little, not too much, and so a file that has it still loads.
            yield Mistake(rule, cause, _meant(rule, fitting, text), bool(served) or not rule.allow)
        elif served and not rule.allow and "." not in text:
            cause = f"this deny misses the MQTT topic {text!r}; if that is meant, write {advice}"
            yield Mistake(rule, cause, fatal=False)


def _advice(syntaxes: _Syntaxes, text: str) -> str:
    return " or ".join(
        topic_filters.where_to_write(spec, syntax, spell({syntax.protocol: text}))
        for spec, syntax in syntaxes
    )


def _meant(rule: Rule, syntaxes: _Syntaxes, text: str) -> Rule | None:
    """The deny that was meant, if that is clear."""
    if not rule.allow and len(syntaxes) == 1:
        [(_, syntax)] = syntaxes
        with suppress(ValueError):
            patterns = tuple(topic_filters.patterns(syntax.protocol, text, syntax.key))
            if syntax.key != "routing_key":
                return replace(rule, resources={syntax.key: patterns}, routing_keys=())
            return replace(rule, resources={KIND_WITH_KEYS: (Pattern("*"),)}, routing_keys=patterns)
    return None
