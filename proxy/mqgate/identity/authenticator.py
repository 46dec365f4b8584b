"""Checks passwords without holding up the event loop, and remembers the good ones."""

import contextlib
import hmac
import secrets
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Hashable
from typing import TypeVar
from weakref import WeakValueDictionary

import trio

from mqgate.identity.hashes import ScramVerifier
from mqgate.identity.throttle import ANY_LANE, SUSPECTS, Lane, Throttle
from mqgate.identity.users import Credential, User

T = TypeVar("T")

# Each argon2 check takes its own memory, 64 MiB by default.
_HASHING_THREADS = 2
_REMEMBERED = 50_000


class Authenticator:
    """One for each process. It outlives reloads: what it remembers is tied to the hash itself."""

    def __init__(self, ledger: Throttle | None = None) -> None:
        self.ledger = ledger  # without one, guesses are not slowed
        self._threads = trio.CapacityLimiter(_HASHING_THREADS)
        self._lanes: WeakValueDictionary[Lane, trio.CapacityLimiter] = WeakValueDictionary()
        self._key = secrets.token_bytes(32)
        self._known: OrderedDict[Hashable, object] = OrderedDict()

    async def match(self, user: User, password: bytes, lane: Lane = ANY_LANE) -> Credential | None:
        """The credential of `user` that `password` fits."""
        tag = self._tag(password)
        slow = []
        for credential in user.credentials:
            if isinstance(credential, bytes):
                # Tags are of one length, so the comparison does not reveal the password's.
                if hmac.compare_digest(self._tag(credential), tag):
                    return credential
            elif credential.slow:
                if (credential, tag) in self._known:
                    return credential
                slow.append(credential)
            elif credential.matches(password):
                return credential
        for hashed in slow:
            if await self._once((hashed, tag), lane, hashed.matches, password):
                return hashed
        return None

    async def verifier(
        self, mechanism: str, password: bytes, salt: bytes, iterations: int, lane: Lane = ANY_LANE
    ) -> ScramVerifier:
        """The SCRAM verifier of a password that is stored as typed."""
        key = (mechanism, self._tag(password), salt, iterations)
        return await self._once(
            key, lane, ScramVerifier.derive, mechanism, password, salt, iterations
        )

    def _tag(self, password: bytes) -> bytes:
        return hmac.digest(self._key, password, "sha256")

    @contextlib.asynccontextmanager
    async def _thread(self, lane: Lane) -> AsyncIterator[None]:
        """A lane queues for the threads only as often as it could use them, so a flood in one
        delays another by a hash or two.
        """
        width = 1 if lane == SUSPECTS else _HASHING_THREADS
        async with self._lanes.setdefault(lane, trio.CapacityLimiter(width)), self._threads:
            yield

    async def _once(
        self, key: Hashable, lane: Lane, work: Callable[..., T], *arguments: object
    ) -> T:
        """`work`'s result, computed in a thread and kept unless it is false."""
        if key not in self._known:
            async with self._thread(lane):
                # Of many clients that reconnect with one password, only the first pays.
                if key not in self._known:
                    result = await trio.to_thread.run_sync(work, *arguments)
                    if result:
                        self._known[key] = result
                        if len(self._known) > _REMEMBERED:
                            self._known.popitem(last=False)
                    return result
        return self._known[key]  # type: ignore[return-value]
