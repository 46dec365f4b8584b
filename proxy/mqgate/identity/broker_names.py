"""Which user a name stands for, where the broker judges logins and may ignore letter case."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from mqgate.identity.users import BadLogin, Directory, User, is_name


def loosely(name: str) -> str:
    """The name as LDAP compares it: whatever its letter case, Unicode form and spacing."""
    # Upper case first, since Java takes a dotless i for an i. It takes a dotted capital I too.
    folded = unicodedata.normalize("NFKC", name).upper().casefold().replace("i\u0307", "i")
    return " ".join(unicodedata.normalize("NFKC", folded).split())


class BrokerNames:
    """`named` are all the user names that the rules, quotas and settings mention."""

    def __init__(self, directory: Directory, named: Iterable[str]) -> None:
        self._directory = directory
        self._spellings: dict[str, set[str]] = defaultdict(set)
        for name in (*directory.users, *named):
            self._spellings[loosely(name)].add(name)

    def user(self, name: str, ignore_case: bool) -> User:
        """Raises `BadLogin`.

        Unless the broker is known to ignore case, `ALICE` may be `alice` or somebody else. She
        could escape a deny as the one, or gain an allow as the other, so she is refused.
        """
        if not is_name(name) or not is_name(loosely(name)):
            raise BadLogin("the user name is empty, `*`, or not printable")
        spellings = sorted(self._spellings.get(loosely(name), ()))
        if ignore_case:
            if len(spellings) > 1:
                raise BadLogin(f"the files spell this user in several ways: {spellings}")
            name = spellings[0] if spellings else loosely(name)
        elif spellings and name not in spellings:
            raise BadLogin(f"the files spell this user {spellings[0]!r}")
        listed = self._directory.users.get(name, User(name))
        return replace(listed, credentials=(), super=False, impersonator=False)
