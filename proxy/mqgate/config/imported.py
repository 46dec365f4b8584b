"""What an importer makes of a broker's own files."""

import io
from dataclasses import dataclass, field
from pathlib import Path

from mqgate.diagnostics import ConfigError, Diagnostic, Origin

MAX_FILE_BYTES = 256 * 2**20


@dataclass
class Imported:
    """`users` and `rules` are entries of the users and rules files, as plain data."""

    users: dict[str, dict[str, object]] = field(default_factory=dict)
    rules: list[dict[str, object]] = field(default_factory=list)
    # What could not be carried over, a sentence each. They are printed, so none holds a secret.
    notes: list[str] = field(default_factory=list)
    # Printed if `users` or `rules` is empty. An importer may name a more exact cause.
    why_no_users: str = ""
    why_no_rules: str = ""


def read_text(path: Path) -> str:
    """A UTF-8 file's text, with no byte-order mark and with plain line ends."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ConfigError(
                Diagnostic(Origin(str(path)), f"the file is over {MAX_FILE_BYTES >> 20} MiB")
            )
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except OSError as error:
        raise ConfigError(
            Diagnostic(Origin(str(path)), error.strerror or "cannot be read")
        ) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(Diagnostic(Origin(str(path), line), "this is not UTF-8 text")) from None
