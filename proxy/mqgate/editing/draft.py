"""A YAML file under edit. Each change splices the text, at places that the parser reports."""

import codecs
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from mqgate.config.document import Document, KeyPath
from mqgate.config.spelling import spell
from mqgate.diagnostics import ConfigError, Diagnostic, Origin

_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")  # what YAML counts as a line's end
_GAP = re.compile(r"(?:\s+|#[^\r\n]*)*+")
_REST = re.compile(r"[^\r\n]*")
_BLANK_REST = re.compile(r"[ \t]*,?[ \t]*(?:#[^\r\n]*)?(?=[\r\n]|\Z)")
_COMMENT_LINE = re.compile(r"(?:\r\n|[\r\n])( *)#[^\r\n]*")
_WIDTH = 100

Splice = tuple[int, int, str]


@dataclass(slots=True)
class _Node:
    """`start` to `end` is the value. Its entry begins at `lead`: at its key, or its dash."""

    start: int
    end: int
    lead: int
    key_end: int = 0
    flow: bool = False
    children: dict[str | int, "_Node"] = field(default_factory=dict)


class YamlDraft:
    """`data` is the file's present content. A `place` spells keys as the file does."""

    def __init__(self, path: Path, content: bytes) -> None:
        self.path = path
        self.data: Any = Document.parse(str(path), content).data
        self._bom = codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""
        try:
            self._text = content.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise ConfigError(
                Diagnostic(Origin(str(path)), "save this file as UTF-8 to edit it")
            ) from None
        self._newline = next(iter(re.findall("\r\n|[\r\n]", self._text[:65536])), "\n")
        self._json = path.suffix.lower() == ".json"

    @property
    def content(self) -> bytes:
        return self._bom + self._text.encode()

    def at(self, place: KeyPath) -> Any:
        found = self.data
        for step in place:
            found = found[step]
        return found

    def keyword(self, place: KeyPath, word: str) -> tuple[str | int, ...]:
        """The place of a key that may be in any letter case, or missing."""
        return (*place, next((key for key in self.at(place) if key.lower() == word), word))

    def has(self, place: KeyPath) -> bool:
        return place[-1] in self.at(place[:-1])

    def values(self, place: KeyPath) -> list[Any]:
        """What a key holds, where that may be a list, a single value or nothing."""
        found = self.at(place) if self.has(place) else []
        return list(found) if isinstance(found, list) else [found]

    def set(self, place: KeyPath, value: object) -> None:
        """Give a key a value, as the last of its mapping if it is new."""
        holder, key = self.at(place[:-1]), str(place[-1])
        *_, parent = nodes = self._nodes(place[:-1])
        if key not in holder:
            splices = self._appending(nodes, key, value)
        elif (old := parent.children[key]).children and not old.flow:
            colon = self._after(old.key_end) + 1
            spelt = self._block(key, value, self._column(old.lead))
            splices = [(colon, self._line_end(old.end), spelt[len(self._spell(key)) + 1 :])]
        else:
            splices = [(old.start, old.end, self._spell(value))]
        holder[key] = _as_read(value)
        self._apply(splices)

    def add(self, place: KeyPath, value: object, *, first: bool = False) -> None:
        """Put a value into the list that a key holds, or that it holds from now on."""
        if not self.has(place):
            self.set(place, [])
        elif not isinstance(self.at(place), list):
            self._make_list(place)
        items = self.at(place)
        *_, parent = nodes = self._nodes(place)
        if first and items:
            lead = parent.children[0].lead
            gap = self._indent(self._column(lead)) if self._leads_line(lead) else " "
            spelt = self._spell(value)
            splices = [(lead, lead, f"{spelt},{gap}" if parent.flow else f"- {spelt}{gap}")]
        else:
            splices = self._appending(nodes, None, value)
        items.insert(0 if first else len(items), _as_read(value))
        self._apply(splices)

    def remove(self, place: KeyPath) -> None:
        """Take out a key or an item, with the comments on its lines. Those above it stay."""
        holder = self.at(place[:-1])
        *_, parent, node = self._nodes(place)
        if parent.flow:
            splices = self._removing_from_flow(parent, node)
        else:
            splices = [self._without_lines(node)]
            if len(holder) == 1:
                colon = self._after(parent.key_end) + 1
                splices.append((colon, colon, " []" if isinstance(holder, list) else " {}"))
        del holder[place[-1]]
        self._apply(splices)

    def keep(self, place: KeyPath, wanted: Sequence[bool]) -> None:
        """Leave only these of a key's `values`, and the key only if some are left."""
        if wanted and not any(wanted):
            self.remove(place)
            return
        for index in reversed(range(len(wanted))):
            if not wanted[index]:
                self.remove((*place, index))

    def _make_list(self, place: KeyPath) -> None:
        node, value = self._nodes(place)[-1], self.at(place)
        typed = self._text[node.start : node.end]
        if node.children and not node.flow:
            spelt = "- " + _BREAK.sub(lambda found: found[0] + "  ", typed)
        else:
            spelt = f"[{typed}]" if node.flow else self._spell([value])
        self.at(place[:-1])[place[-1]] = [value]
        self._apply([(node.start, node.end, spelt)])

    def _appending(self, nodes: list[_Node], key: str | None, value: object) -> list[Splice]:
        parent = nodes[-1]
        last = next(reversed(parent.children.values()), None)
        if last and not parent.flow:
            column = self._column(last.lead)
            end = self._line_end(last.end)
            while (comment := _COMMENT_LINE.match(self._text, end)) and len(comment[1]) > column:
                end = comment.end()
            return [(end, end, self._indent(column) + self._block(key, value, column))]
        entry = self._spell(value) if key is None else self._spell({key: value})[1:-1]
        if last is None:
            if len(nodes) != 2 or nodes[0].flow:
                return [(parent.start + 1, parent.start + 1, entry)]
            # `users: {}` and `rules: []` grow into blocks, an entry a line.
            column, end = self._column(parent.lead) + 2, self._line_end(parent.end)
            return [
                (len(self._text[: parent.start].rstrip(" ")), parent.end, ""),
                (end, end, self._indent(column) + self._block(key, value, column)),
            ]
        if not (self._leads_line(last.lead) and (rest := _BLANK_REST.match(self._text, last.end))):
            return [(last.end, last.end, f", {entry}")]
        line = self._indent(self._column(last.lead)) + entry
        if self._text[self._after(last.end)] == ",":
            return [(rest.end(), rest.end(), f"{line},")]
        return [(last.end, rest.end(), f",{rest[0]}{line}")]

    def _removing_from_flow(self, parent: _Node, node: _Node) -> list[Splice]:
        earlier = [each for each in parent.children.values() if each.lead < node.lead]
        comma = self._after(node.end)
        followed = self._text[comma] == ","
        if not followed and earlier:
            comma = self._after(earlier[-1].end)
        if self._leads_line(node.lead) and _BLANK_REST.match(self._text, node.end):
            start, end, _ = self._without_lines(node)
        elif followed:
            start, end = node.lead, len(self._text) - len(self._text[comma + 1 :].lstrip(" "))
        else:
            start, end = len(self._text[: node.lead].rstrip(" ")), node.end
        apart = self._text[comma] == "," and not start <= comma < end
        return [(start, end, ""), *([(comma, comma + 1, "")] if apart else [])]

    def _without_lines(self, node: _Node) -> Splice:
        start, end = node.lead - self._column(node.lead), self._line_end(node.end)
        return start, _end_of(_BREAK, self._text, end), ""

    def _block(self, key: str | None, value: object, column: int) -> str:
        """An entry of a block that starts at `column`, on one line if it fits."""
        head = "-" if key is None else f"{self._spell(key)}:"
        line = f"{head} {self._spell(value)}"
        if column + len(line) <= _WIDTH or not value or not isinstance(value, Mapping | list):
            return line
        below = value.items() if isinstance(value, Mapping) else [(None, each) for each in value]
        indent = self._indent(column + 2)
        lines = indent.join(self._block(name, each, column + 2) for name, each in below)
        return f"{head}{' ' if key is None else indent}{lines}"

    def _spell(self, value: object) -> str:
        return spell(value, as_json=self._json)

    def _indent(self, column: int) -> str:
        return self._newline + " " * column

    def _column(self, offset: int) -> int:
        return offset - 1 - max(self._text.rfind(each, 0, offset) for each in "\r\n")

    def _leads_line(self, offset: int) -> bool:
        return not self._text[offset - self._column(offset) : offset].strip()

    def _line_end(self, offset: int) -> int:
        return _end_of(_REST, self._text, offset)

    def _after(self, offset: int) -> int:
        return _end_of(_GAP, self._text, offset)

    def _nodes(self, place: KeyPath) -> list[_Node]:
        """From the top of the file down to `place`."""
        nodes = [_Outline(self._text).root()]
        for step in place:
            nodes.append(nodes[-1].children[step])
        return nodes

    def _apply(self, splices: list[Splice]) -> None:
        """`data` has been changed already. The new text must read as exactly that."""
        for start, end, text in sorted(splices, reverse=True):
            self._text = self._text[:start] + text + self._text[end:]
        try:
            read = Document.parse(str(self.path), self.content).data
        except ConfigError:
            read = None
        if read != self.data:
            cause = "this change cannot be written into the file as it is laid out; make it by hand"
            raise ConfigError(Diagnostic(Origin(str(self.path)), cause))
        self.data = read


def _end_of(pattern: re.Pattern[str], text: str, offset: int) -> int:
    found = pattern.match(text, offset)
    return found.end() if found else offset


def _as_read(value: object) -> object:
    if isinstance(value, Mapping):
        return {key: _as_read(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_as_read(each) for each in value]
    return value if isinstance(value, str) else spell(value)


class _Outline:
    """Where each value of a valid document lies in its text."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._lines = [0, *(found.end() for found in _BREAK.finditer(text)), len(text)]
        self._events: Iterator[Any] = yaml.parse(text, yaml.CSafeLoader)

    def root(self) -> _Node:
        return self._node(next(e for e in self._events if isinstance(e, yaml.MappingStartEvent)))

    def _offset(self, mark: Any) -> int:
        return int(self._lines[mark.line] + mark.column)

    def _node(self, event: Any) -> _Node:
        start, end = self._offset(event.start_mark), self._offset(event.end_mark)
        if isinstance(event, yaml.ScalarEvent):
            # A block scalar runs to the start of the next line.
            return _Node(start, start + len(self._text[start:end].rstrip()), start)
        node = _Node(start, start, start, flow=bool(event.flow_style))
        is_mapping = isinstance(event, yaml.MappingStartEvent)
        while not isinstance(inner := next(self._events), yaml.CollectionEndEvent):
            child = self._node(inner)
            if is_mapping:
                key, child = child, self._node(next(self._events))
                child.lead, child.key_end = key.start, key.end
            elif not node.flow:
                child.lead = _end_of(_GAP, self._text, node.end)
            node.children[inner.value if is_mapping else len(node.children)] = child
            node.end = child.end
        if node.flow:
            node.end = self._offset(inner.end_mark)
        return node
