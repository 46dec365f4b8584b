"""Counts for each user, for `admin.user_metrics`."""

from collections import Counter
from collections.abc import Mapping

OTHERS = ""  # stands for all users past the limit; no user has an empty name


class UserCounts:
    """The first users to be counted keep their names, so that no counter ever falls."""

    def __init__(self) -> None:
        self.by_user: dict[str, Counter[str]] = {}

    @property
    def named(self) -> int:
        return len(self.by_user) - (OTHERS in self.by_user)

    def name_for(self, user: str, max_users: int) -> str:
        name = user if user in self.by_user or self.named < max_users else OTHERS
        self.by_user.setdefault(name, Counter())
        return name

    def add(self, user: str, counts: Mapping[str, int], max_users: int) -> None:
        self.by_user[self.name_for(user, max_users)].update(counts)
