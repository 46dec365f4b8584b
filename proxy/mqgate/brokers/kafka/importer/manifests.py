"""Kubernetes manifests in YAML or JSON, as values that know their lines."""

from collections.abc import Collection, Iterator

import yaml

from mqgate.diagnostics import ConfigError, Diagnostic, Origin, did_you_mean

MAX_NESTING = 100
_NULL = "tag:yaml.org,2002:null"


class Value:
    """A missing or null value reads as empty. No message quotes a value, which may be a secret."""

    def __init__(self, node: yaml.Node | None, name: str, origin: Origin) -> None:
        self._node = None if node is None or node.tag == _NULL else node
        self._name = name
        self.origin = origin if node is None else origin._replace(line=node.start_mark.line + 1)

    def __bool__(self) -> bool:
        return self._node is not None

    def fault(self, cause: str) -> ConfigError:
        return ConfigError(Diagnostic(self.origin, f"{self._name}: {cause}"))

    def __getitem__(self, key: str) -> "Value":
        """In any letter case, unless it is there as written."""
        pairs = self._pairs()
        spelt = key if key in pairs else next((it for it in pairs if it.lower() == key.lower()), "")
        return Value(pairs.get(spelt), key, self.origin)

    def _pairs(self, may_merge: bool = True) -> dict[str, yaml.Node]:
        if self._node is None:
            return {}
        if not isinstance(self._node, yaml.MappingNode):
            raise self.fault("expected `key: value` pairs")
        pairs: dict[str, yaml.Node] = {}
        for key_node, node in self._node.value:
            key = Value(key_node, self._name, self.origin)
            if key.text() in pairs:
                raise key.fault("a key is set twice")
            pairs[key.text()] = node
        if base := Value(pairs.pop("<<", None), "<<", self.origin):
            if not may_merge:
                raise base.fault("a merge inside a merge is not read; use `kubectl get -o yaml`")
            return base._pairs(may_merge=False) | pairs
        return pairs

    def only_keys(self, *known: str) -> None:
        for key, node in self._pairs().items():
            if key.lower() not in map(str.lower, known):
                cause = f"unknown key {key!r}{did_you_mean(key, known)}"
                raise Value(node, self._name, self.origin).fault(cause)

    @property
    def is_list(self) -> bool:
        return isinstance(self._node, yaml.SequenceNode)

    def items(self) -> list["Value"]:
        if self._node and not self.is_list:
            raise self.fault("expected a list")
        nodes = self._node.value if self._node else ()
        return [Value(node, self._name, self.origin) for node in nodes]

    def text(self, default: str = "") -> str:
        if self._node and not isinstance(self._node, yaml.ScalarNode):
            raise self.fault("expected a single value")
        return str(self._node.value) if self._node else default

    def required(self) -> str:
        if not self.text():
            raise self.fault("a value is missing")
        return self.text()

    def keyword(self, choices: Collection[str], default: str = "") -> str:
        """In lower case."""
        word = self.text(default).lower()
        if word not in map(str.lower, choices):
            raise self.fault(f"expected one of {', '.join(choices)}")
        return word


def resources(text: str, file: str) -> Iterator[Value]:
    """Of every document, with each list taken apart."""
    try:
        depth = 0
        for event in yaml.parse(text, yaml.CSafeLoader):  # composing has no limit of its own
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_NESTING:
                origin = Origin(file, event.start_mark.line + 1 if event.start_mark else 1)
                raise ConfigError(Diagnostic(origin, f"nested more than {MAX_NESTING} deep"))
        nodes = list(yaml.compose_all(text, yaml.CSafeLoader))
    except yaml.MarkedYAMLError as error:
        origin = Origin(file, error.problem_mark.line + 1 if error.problem_mark else 1)
        raise ConfigError(Diagnostic(origin, f"not valid YAML: {error.problem}")) from None
    except yaml.reader.ReaderError as error:
        origin = Origin(file, text.encode().count(b"\n", 0, error.position) + 1)
        raise ConfigError(Diagnostic(origin, f"not valid YAML: {error.reason}")) from None
    for document in filter(None, (Value(node, "a resource", Origin(file)) for node in nodes)):
        if document.is_list:
            yield from document.items()
        elif document["kind"].text().lower().endswith("list"):
            yield from document["items"].items()
        else:
            yield document
