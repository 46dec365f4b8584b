"""mqgate.yaml."""

from collections.abc import Iterator
from itertools import combinations
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from mqgate.addresses import Endpoint
from mqgate.config.document import FaultsAt, Place
from mqgate.config.fields import Count, Many, Model, Seconds, Size, Text
from mqgate.config.listeners import Bindable, Listener
from mqgate.config.tls import ServerTls

MAX_LOGIN_SECONDS = 10
_EVERY_ADDRESS = ("0.0.0.0", "::")


class Limits(Model):
    connections: Count = Field(20_000, description="Open connections, over all listeners.")
    connections_per_address: Count | None = None
    connections_per_user: Count | None = None
    login_time: Seconds = Field(MAX_LOGIN_SECONDS, description="From connecting to logged in.")
    login_bytes: Size = Field(64 * 2**10, description="What a client may send before its login.")
    frame_size: Size = Field(128 * 2**20, description="The largest frame that a client may send.")
    drain_time: Seconds = Field(20, description="From SIGTERM to closing what is still open.")

    @field_validator("login_time")
    @classmethod
    def _short(cls, seconds: float) -> float:
        if seconds > MAX_LOGIN_SECONDS:
            raise ValueError(f"at most {MAX_LOGIN_SECONDS}s")
        return seconds


class Admin(Model):
    listen: Bindable
    groups: Many[Text] = Field((), description="Who may use the page and the API. Default: nobody.")
    tls: ServerTls | None = None
    plaintext: bool = False

    @model_validator(mode="after")
    def _private(self) -> Self:
        if self.groups and not (self.tls or self.plaintext or self.listen.is_loopback):
            raise ValueError(
                f"administrators' passwords would cross the network unencrypted to {self.listen}:"
                " set `tls`, or `plaintext: true` to accept that"
            )
        return self


class Settings(Model):
    users: Many[Text] = Field(description="A file, a folder of them, or a list of either.")
    rules: Many[Text] = Field(description="A file, a folder of them, or a list of either.")
    listeners: Many[Listener]
    admin: Admin | None = None
    workers: Annotated[int, Field(gt=0, le=256)] = 1
    limits: Limits = Field(default_factory=Limits)

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if faults := list(self._clashes()):
            raise FaultsAt(*faults)
        return self

    def _clashes(self) -> Iterator[tuple[Place, str]]:
        for (_, first), (index, second) in combinations(enumerate(self.listeners), 2):
            if first.name == second.name:
                yield ("listeners", index, "name"), f"two listeners are named {first.name!r}"
            if _same_host(first.listen, second.listen) and (shared := first.ports & second.ports):
                cause = f"port {min(shared)} belongs to the listener {first.name!r}"
                yield ("listeners", index, "listen"), cause
        if self.admin:
            admin = self.admin.listen
            for listener in self.listeners:
                if admin.port in listener.ports and _same_host(admin, listener.listen):
                    cause = f"port {admin.port} belongs to the listener {listener.name!r}"
                    yield ("admin", "listen"), cause


def _same_host(one: Endpoint, other: Endpoint) -> bool:
    if (":" in one.host) != (":" in other.host):
        return "::" in (one.host, other.host)  # which takes IPv4 clients too
    return one.host == other.host or one.host in _EVERY_ADDRESS or other.host in _EVERY_ADDRESS
