"""Checks passwords without holding up the event loop, and remembers the good ones."""

import contextlib
import hmac
import secrets
from collections.abc import AsyncIterator, Callable, Hashable
from typing import TypeVar
from weakref import WeakValueDictionary

import trio

from mqgate.caches import RecentDict
from mqgate.identity.hashes import ScramVerifier
from mqgate.identity.throttle import ANY_LANE, SLOWED_LANE, Lane, Throttle
from mqgate.identity.users import Credential, User

T = TypeVar("T")

# Each argon2 check takes its own memory, 64 MiB by default.
_HASHING_THREADS = 2
_MAX_CACHED = 50_000


class Authenticator:
    """One for each process. Its cache is keyed by the stored hash, so it survives reloads."""

    def __init__(self, throttle: Throttle | None = None) -> None:
        self.throttle = throttle  # without one, guesses are not slowed
        self._threads = trio.CapacityLimiter(_HASHING_THREADS)
        self._lanes: WeakValueDictionary[Lane, trio.CapacityLimiter] = WeakValueDictionary()
        self._key = secrets.token_bytes(32)
        self._cache: RecentDict[Hashable, object] = RecentDict(_MAX_CACHED)

    async def match(self, user: User, password: bytes, lane: Lane = ANY_LANE) -> Credential | None:
        """The credential of `user` that `password` fits."""
        tag = self._keyed_digest(password)
        slow = []
        for credential in user.credentials:
            if isinstance(credential, bytes):
                # Tags are of one length, so the comparison does not reveal the password's.
                if hmac.compare_digest(self._keyed_digest(credential), tag):
                    return credential
            elif credential.slow:
                if (credential, tag) in self._cache:
                    return credential
                slow.append(credential)
            elif credential.matches(password):
                return credential
        for hashed in slow:
            if await self._cached((hashed, tag), lane, hashed.matches, password):
                return hashed
        return None

    async def verifier(
        self, mechanism: str, password: bytes, salt: bytes, iterations: int, lane: Lane = ANY_LANE
    ) -> ScramVerifier:
        """The SCRAM verifier of a password that is stored as typed."""
        key = (mechanism, self._keyed_digest(password), salt, iterations)
        return await self._cached(
            key, lane, ScramVerifier.derive, mechanism, password, salt, iterations
        )

    def _keyed_digest(self, password: bytes) -> bytes:
        return hmac.digest(self._key, password, "sha256")

    @contextlib.asynccontextmanager
    async def _thread(self, lane: Lane) -> AsyncIterator[None]:
        """Wait for a hashing thread. A lane has no more places in the queue than there are
        threads, so a flood in one lane delays another by only a hash or two.
        """
        width = 1 if lane == SLOWED_LANE else _HASHING_THREADS
        async with self._lanes.setdefault(lane, trio.CapacityLimiter(width)), self._threads:
            yield

    async def _cached(
        self, key: Hashable, lane: Lane, work: Callable[..., T], *arguments: object
    ) -> T:
        """`work`'s result, computed in a thread and cached unless it is false."""
        if key not in self._cache:
            async with self._thread(lane):
                # Of many clients that reconnect with one password, only the first is hashed.
                if key not in self._cache:
                    result = await trio.to_thread.run_sync(work, *arguments)
                    if result:
                        self._cache.remember(key, result)
                    return result
        return self._cache[key]  # type: ignore[return-value]
