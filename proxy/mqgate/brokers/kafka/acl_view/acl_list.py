"""The ACLs of one answer, by resource.

They are kept as plain tuples, which the garbage collector skips. With an object for each of the
most that an answer can have, a single pass of the collector would outlast several time slices.
"""

from collections.abc import Callable, Collection, Iterator
from typing import Generic, NamedTuple, TypeVar

from mqgate.wire.kafka.acls import Binding

K = TypeVar("K")
V = TypeVar("V")

MAX_ACLS = 200_000  # in one answer
# In memory and in the encoded answer together, apart from the names.
_ACL_BYTES, _RESOURCE_BYTES = 170, 400


class TooManyAcls(Exception):
    pass


class _Mapped(Generic[K, V]):
    """An array for the encoder, whose entries exist only while each is written."""

    def __init__(self, make: Callable[[K], V], keys: Collection[K]) -> None:
        self._make = make
        self._keys = keys

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[V]:
        return map(self._make, self._keys)


_EntryKey = tuple[str, str, int, int]
_ResourceKey = tuple[int, str, int]


class _Entry(NamedTuple):
    principal: str
    host: str
    operation: int
    permission_type: int


class _Resource(NamedTuple):
    resource_type: int
    resource_name: str
    pattern_type: int
    acls: _Mapped[_EntryKey, _Entry]


class AclList:
    """`charge` is told of the bytes that each new ACL takes, and may raise."""

    def __init__(self, charge: Callable[[int], None]) -> None:
        self._charge = charge
        self._by_resource: dict[_ResourceKey, dict[_EntryKey, None]] = {}
        self._count = 0

    def add(self, acl: Binding) -> None:
        """Raises `TooManyAcls`."""
        resource, entry = acl[:3], acl[3:]
        if resource not in self._by_resource:
            self._charge(_RESOURCE_BYTES + 2 * len(acl.name))
        entries = self._by_resource.setdefault(resource, {})
        if entry not in entries:
            self._charge(_ACL_BYTES + 2 * len(acl.principal))
            entries[entry] = None
            self._count += 1
        if self._count > MAX_ACLS:
            raise TooManyAcls

    def resources(self) -> _Mapped[_ResourceKey, _Resource]:
        """The field of that name in a DescribeAcls response."""
        return _Mapped(
            lambda key: _Resource(*key, _Mapped(_Entry._make, self._by_resource[key])),
            self._by_resource,
        )
