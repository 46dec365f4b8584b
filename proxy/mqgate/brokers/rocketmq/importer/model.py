"""Users and policies in the terms of ACL 2.0, which can express those of ACL 1.0 too."""

from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

from mqgate.diagnostics import ConfigError, Diagnostic, Origin


class AclAccount(NamedTuple):
    password: str | None
    super: bool = False
    disabled: bool = False


class Entry(NamedTuple):
    """Keywords are in lower case."""

    user: str
    custom: bool  # default entries count only where no custom one matches
    kind: str  # topic, group, cluster, namespace, or * for all
    name: str  # a trailing * makes it a prefix
    actions: tuple[str, ...]
    allow: bool
    networks: tuple[str, ...] = ()


@dataclass
class Accounts:
    users: dict[str, AclAccount] = field(default_factory=dict)
    # `mqadmin listAcl` repeats every entry for each broker, so these are sets, in order.
    entries: dict[Entry, None] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)

    def note(self, text: str) -> None:
        self.notes[text] = None

    def add_user(self, origin: Origin, name: str, account: AclAccount) -> None:
        if self.users.setdefault(name, account) != account:
            refuse(origin, f"the user {name!r} is given twice, and differently")


def refuse(origin: Origin, cause: str) -> NoReturn:
    raise ConfigError(Diagnostic(origin, cause)) from None
