"""Edits change what they should, and leave the rest of the text alone."""

import json
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from mqgate.config.document import Document
from mqgate.config.spelling import spell
from mqgate.diagnostics import ConfigError
from mqgate.editing.draft import YamlDraft

LAYOUTS = {
    "block": """\
# kept 1
users:
  # kept 2
  ann:
    password: 0123   # kept 3
    groups:
      - no  # goes with its line
      # kept 4
      - 'é😀'
  bo:
    groups: one

# kept 5
""",
    "indentless": "---\nusers:\n   ann:\n    groups:\n    - a\n    -   b\n   bo: {}\n...\n",
    "flow": "users: {ann: {password: 0123, groups: [a, b]}, bo: {groups: []}}  # kept 1\n",
    "flow on lines": """\
users: {  # kept 1
  ann: {groups: [
    a,
    # kept 2
    b,
  ]},
  # kept 3
  bo: {groups: [c
    , d]}
}
""",
    "block scalar": "users:\n  bo: {}\n  ann:\n    groups: [a]\n    password: |-\n      # text\n",
    "no last line end": "users:\n  bo: {}\n  ann:\n    groups:\n      - a",
    "json": json.dumps({"users": {"ann": {"groups": ["a", "b"]}, "bo": {}}}, indent=2),
}
TEXT = st.text(min_size=1, max_size=8) | st.sampled_from(["no", "0123", "~", "*", "a: b", "x" * 99])
EDITS = st.lists(
    st.tuples(
        st.sampled_from(["add user", "drop user", "join", "join first", "leave", "set", "reset"]),
        st.integers(0, 9),
        TEXT,
    ),
    max_size=8,
)


def apply(draft, model, edit, number, text):
    """Make one edit both to the draft and to plain data."""
    if edit == "add user" or not model:
        if text not in model:
            draft.set(("users", text), {"groups": [text]})
            model[text] = {"groups": [text]}
        return
    name = list(model)[number % len(model)]
    place, entry = ("users", name, "groups"), model[name]
    groups = entry.get("groups", [])
    groups = groups if isinstance(groups, list) else [groups]
    if edit == "drop user":
        draft.remove(place[:2])
        del model[name]
    elif edit.startswith("join"):
        draft.add(place, text, first=edit == "join first")
        entry["groups"] = [text, *groups] if edit == "join first" else [*groups, text]
    elif edit == "leave" and groups:
        draft.keep(place, [index != number % len(groups) for index in range(len(groups))])
        del groups[number % len(groups)]
        if not groups:
            del entry["groups"]
    elif edit in ("set", "reset"):
        key = "password" if edit == "set" else "groups"
        draft.set(("users", name, key), [text, text])
        entry[key] = [text, text]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("layout", LAYOUTS)
@given(EDITS)
def test_any_edits_give_the_expected_data(layout, newline, edits):
    mark = "\ufeff" if newline == "\r\n" else ""
    content = (mark + LAYOUTS[layout].replace("\n", newline)).encode()
    draft = YamlDraft(Path("u.json" if layout == "json" else "u.yaml"), content)
    model = yaml.load(content, yaml.BaseLoader)["users"]
    for edit in edits:
        apply(draft, model, *edit)
    assert list(yaml.load(draft.content, yaml.BaseLoader)["users"].items()) == list(model.items())
    assert draft.content.startswith(mark.encode())
    assert set(re.findall(rb"\r\n|[\r\n]", draft.content)) == {newline.encode()}
    if layout == "json" and all(text.isascii() for *_, text in edits):
        assert json.loads(draft.content)["users"] == model
    if all(edit in ("add user", "join", "join first", "set") for edit, *_ in edits):
        assert re.findall(rb"# kept \d", draft.content) == re.findall(rb"# kept \d", content)


@given(st.text())
def test_text_stays_text_for_any_reader(text):
    content = f"key: [{spell(text)}]".encode()
    assert yaml.safe_load(content) == Document.parse("", content).data == {"key": [text]}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("rules: []  # none yet\n", "rules:  # none yet\n  - {a: b}\n"),
        (
            "rules:\n- {x: 1}  # one\n# tests\ntests: []\n",
            "rules:\n- {x: 1}  # one\n- {a: b}\n# tests\ntests: []\n",
        ),
        ("rules:\n  x: 1  # one\n  z: 2\n", "rules:\n  - x: 1  # one\n    z: 2\n  - {a: b}\n"),
        ("rules: {x: 1}\n", "rules: [{x: 1}, {a: b}]\n"),
        ("users: {}\n", "users: {}\nrules:\n  - {a: b}\n"),
    ],
)
def test_where_an_item_is_added(before, after):
    draft = YamlDraft(Path("r.yaml"), before.encode())
    draft.add(("rules",), {"a": "b"})
    assert draft.content.decode() == after


def test_removing_the_last_entry_leaves_a_valid_file_and_the_comments_around():
    draft = YamlDraft(
        Path("r.yaml"), b"rules:  # all\n  # why\n  - a: b  # gone\n    c: d\n# end\n"
    )
    draft.remove(("rules", 0))
    assert draft.content == b"rules: []  # all\n  # why\n# end\n"


def test_an_edit_that_would_change_something_else_is_refused():
    draft = YamlDraft(Path("u.yaml"), b"users:\n  ann:\n    password: |+\n      x\n\n")
    with pytest.raises(ConfigError, match="make it by hand"):
        draft.set(("users", "bo"), {})
