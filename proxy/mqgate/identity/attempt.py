"""One try at logging in: what a mechanism has to work with."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from mqgate.addresses import IPAddress
from mqgate.identity.authenticator import Authenticator
from mqgate.identity.users import BadLogin, Directory, Login, User

MAX_NAME_BYTES = 1024
# Every refusal takes at least this long, so that its timing does not tell its cause.
_REFUSAL_SECONDS = 0.25


@dataclass
class Attempt:
    """Its methods raise `BadLogin`. A `Login` proves who the client is, and no more:
    whether that user may come in is for `Directory.renew` and the rules to say.
    """

    authenticator: Authenticator
    directory: Directory
    mechanism: str
    peer: IPAddress
    certificate: bytes | None = None
    anonymous_user: str | None = None
    name: str | None = None  # whom the client claims to be, for the log
    _began: float = field(default_factory=time.monotonic)

    def claim(self, name: bytes | str) -> tuple[str, User | None]:
        """The name that the client gives, and its user if there is one."""
        self._began = time.monotonic()
        if len(name) > MAX_NAME_BYTES:
            raise BadLogin(f"the user name is over {MAX_NAME_BYTES} bytes")
        try:
            text = (name if isinstance(name, bytes) else name.encode()).decode()
        except UnicodeError:
            raise BadLogin("the user name is not UTF-8") from None
        self.name = text
        return text, self.directory.users.get(text)

    async def by_password(self, name: bytes, password: bytes) -> Login:
        text, user = self.claim(name)
        if not password:
            raise BadLogin("the password is empty")
        if user is None or not user.credentials:
            await self.authenticator.match(self.directory.stand_in(text), password)
            raise BadLogin("unknown user" if user is None else "the user has no password")
        credential = await self.authenticator.match(user, password)
        if credential is None:
            raise BadLogin("wrong password")
        return Login(user, self.mechanism, credential)

    async def by_signature(self, name: str, verifies: Callable[[bytes], bool]) -> Login:
        _, user = self.claim(name)
        if user is None:
            raise BadLogin("unknown user")
        if not user.passwords:
            raise BadLogin("a signature needs the user's `password`, not a hash")
        for password in user.passwords:
            if verifies(password):
                return Login(user, self.mechanism, password)
        raise BadLogin("wrong signature")

    async def unnamed(self) -> Login:
        user = self.directory.users.get(self.anonymous_user or "")
        if user is None:
            raise BadLogin("the client gave no login, and the listener has no anonymous user")
        self.name = user.name
        return Login(user, "ANONYMOUS", anonymous=True)

    def failed(self) -> float:
        """How many seconds to wait before telling the client."""
        return max(0.0, self._began + _REFUSAL_SECONDS - time.monotonic())
