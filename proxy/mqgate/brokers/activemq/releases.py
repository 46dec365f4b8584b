"""What older releases of the broker do differently, where that bears on the rules."""

import re

# Before this, STOMP's `/topic/a,/queue/b` is the topic `a` and the topic `/queue/b`.
STOMP_COMPOSITES = (5, 12, 3)
# Before this, a consumer of `Consumer.A.X` also drains a queue named like `Consumer.*.>`.
SEPARATE_WILDCARD_QUEUES = (5, 15, 0)

_RELEASE = re.compile(r"(\d{1,4})\.(\d{1,4})\.(\d{1,4})")


def is_at_least(announced: str, release: tuple[int, ...]) -> bool:
    """Old brokers announce nothing. Some distributions' builds announce a text with no number."""
    if found := _RELEASE.search(announced):
        return tuple(map(int, found.groups())) >= release
    return bool(announced)
