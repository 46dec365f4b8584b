"""JSON as RabbitMQ 3.10 reads a definitions file that was written by hand.

It accepts comments and a comma after the last item, and keeps a backslash that escapes nothing,
as in the pattern "^amq\\.gen".
"""

import json
import re

_STRING = r'"(?:[^"\\]++|\\.)*+"?'
_STRING_OR_COMMENT = re.compile(rf"({_STRING})|//[^\n]*+|/\*.*?(?:\*/|\Z)", re.DOTALL)
_STRING_OR_LAST_COMMA = re.compile(rf"({_STRING})|(?<![\[{{,\s])(\s*+),(?=\s*+[\]}}])", re.DOTALL)
_BACKSLASH = re.compile(r'(\\["\\/bfnrt]|\\u[0-9A-Fa-f]{4})|\\')


def parse_json(text: str) -> object:
    """Raises as `json.loads` does, with the line numbers of `text`."""
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        text = _STRING_OR_COMMENT.sub(lambda it: it[1] or " " + "\n" * it[0].count("\n"), text)
        text = _STRING_OR_LAST_COMMA.sub(lambda it: it[1] or it[2], text)
        return json.loads(_BACKSLASH.sub(lambda it: it[1] or r"\\", text))
