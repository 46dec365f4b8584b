"""Builds one Python function line by line, for the generators of decoders and encoders.

A generated function has no call for each field, which makes it several times as fast as a loop
over the schema. Its source comes from the schema alone, never from a peer's bytes.
"""

import contextlib
import itertools
import struct
from collections.abc import Iterable, Iterator
from typing import Any

from mqgate.wire.kafka.schemas import Field


class FunctionSource:
    def __init__(self, parameters: str, **global_names: object) -> None:
        self._lines = [f"def generated({parameters}):"]
        self._globals = global_names
        self._depth = 1
        self._numbers = itertools.count()

    def add(self, *lines: str) -> None:
        self._lines += ["    " * self._depth + line for line in lines]

    @contextlib.contextmanager
    def block(self, opening: str) -> Iterator[None]:
        """Indent what is added inside under `opening`, such as "if at > end"."""
        self.add(f"{opening}:")
        self._depth += 1
        yield
        self._depth -= 1

    def variable(self, stem: str) -> str:
        """A name that is not yet in use."""
        return f"{stem}_{next(self._numbers)}"

    def constant(self, value: object) -> str:
        """The name by which the function can refer to `value`."""
        self._globals[name := self.variable("constant")] = value
        return name

    def compile(self, label: str) -> Any:
        """`label` stands for the file name in a traceback."""
        exec(compile("\n".join(self._lines), f"<{label}>", "exec"), self._globals)
        return self._globals["generated"]


def runs(fields: Iterable[Field]) -> Iterator[tuple[struct.Struct | None, list[Field]]]:
    """Neighbouring fields of a fixed size with the `Struct` for them all, and others with None."""
    for is_fixed, group in itertools.groupby(fields, lambda field: bool(field.fixed_format)):
        run = list(group)
        formats = "".join(field.fixed_format for field in run)
        yield struct.Struct(f">{formats}") if is_fixed else None, run
