"""Files in, one snapshot out."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from mqgate.config.document import Document, Place
from mqgate.config.files import Files
from mqgate.config.plugins import Plugins
from mqgate.config.remote import document_copy, holds, keys_copy, keys_in, lapsed
from mqgate.config.rules_file import RuleTest, read_rules
from mqgate.config.settings import Settings
from mqgate.config.snapshot import Snapshot
from mqgate.config.sources import Copies, Source
from mqgate.config.users_file import read_users
from mqgate.faults import Fault, FileError, did_you_mean
from mqgate.identity import Directory, User
from mqgate.identity.tokens import Key, read_keys
from mqgate.policy import Policy, Rule


def load(path: Path, files: Files | None = None, copies: Copies | None = None) -> Snapshot:
    """Raises `FileError` with the faults of every file. Fetches what `copies` lacks."""
    return _Loader(path, files or Files(), copies or Copies()).snapshot()


def _as_written(settings: Document, key: str) -> list[str]:
    """The paths under `key` in settings that are not valid as a whole."""
    value: object = next((it for name, it in settings.data.items() if name.lower() == key), [])
    paths = value if isinstance(value, list) else [value]
    return [path for path in paths if isinstance(path, str) and path]


class _Loader:
    def __init__(self, path: Path, files: Files, copies: Copies) -> None:
        self._path = path
        self._copies = copies
        self._warnings: list[Fault] = []
        self._files = files
        self._main = Document.read(path, files)
        self._faults: list[Fault] = []
        self._users: dict[str, User] = {}
        self._rules: list[Rule] = []
        self._tests: list[RuleTest] = []

    def snapshot(self) -> Snapshot:
        main = self._main
        try:
            settings = main.validate(Settings, main.data)
        except FileError as error:
            # The files that it names may have faults too, and all are told at once.
            self._add_files(_as_written(main, "users"), _as_written(main, "rules"))
            elsewhere = (fault for fault in self._faults if fault.origin.file != main.name)
            raise FileError(*error.faults, *elsewhere) from None
        plugins = Plugins(settings.plugins)
        self._copies.wanted = set()
        self._add_files(settings.user_sources, settings.rule_sources)
        self._add_remote(settings, plugins)
        issuers = tuple(
            entry.trusted(self._keys(index, entry.jwks, plugins), settings.tokens)
            for index, entry in enumerate(settings.tokens)
        )
        if not self._faults:
            self._check_anonymous_users(settings)
        self._check_brokers_named(settings)
        if self._faults:
            raise FileError(*self._faults)
        origins = {
            listener.name: main.origin(("listeners", index, "listen"))
            for index, listener in enumerate(settings.listeners)
        }
        users, policy = Directory(self._users.values()), Policy(self._rules)
        tests, warnings = tuple(self._tests), tuple(self._warnings)
        return Snapshot(
            self._path, settings, users, policy, tests, origins, issuers, plugins, warnings
        )

    def _add_files(self, users: Sequence[str | Source], rules: Sequence[str | Source]) -> None:
        for document, roles in self._documents({"users": users, "rules": rules}):
            self._check_roles(document, roles)
            self._add(document, roles)

    def _add(self, document: Document, roles: set[str], expired: bool = False) -> None:
        """A document that is too old allows nothing, but its denies stay."""
        with self._collecting():
            users = read_users(document)
            self._add_users(lapsed(users) if expired else users)
        if "rules" in roles and (holds(document, "rules") or holds(document, "tests")):
            with self._collecting():
                found = read_rules(document)
                self._rules += (rule for rule in found.rules if not (expired and rule.allow))
                self._tests += found.tests

    def _add_remote(self, settings: Settings, plugins: Plugins) -> None:
        named: dict[Source, list[Place]] = {}
        for place, source in settings.remote_sources():
            if place[0] != "tokens":
                named.setdefault(source, []).append(place)
        for source, places in named.items():
            roles = {str(place[0]) for place in places}
            copy = document_copy(self._copies, plugins, source, roles)
            if copy.content is None:
                cause = f"cannot use {source.label}: {copy.failure}"
                self._faults.append(self._main.fault(places[0], cause))
                continue
            with self._collecting():
                document = Document.parse(source.label, copy.content)
                self._check_roles(document, roles)
                self._add(document, roles, copy.expired)

    def _keys(self, index: int, jwks: str | Source, plugins: Plugins) -> tuple[Key, ...]:
        """An issuer that is down must not keep everyone else out, so that is only a warning."""
        place = ("tokens", index, "jwks")
        try:
            if isinstance(jwks, str):
                return read_keys(self._files.read(self._main.resolve(jwks)))
            copy = keys_copy(self._copies, plugins, jwks)
            if copy.content is None:
                cause = f"no token is accepted until {jwks.label} can be used: {copy.failure}"
                self._warnings.append(self._main.fault(place, cause))
            return keys_in(copy)
        except OSError as error:
            cause = f"cannot read {error.filename}: {error.strerror}"
        except ValueError as error:
            cause = str(error)
        self._faults.append(self._main.fault(place, f"jwks: {cause}"))
        return ()

    @contextlib.contextmanager
    def _collecting(self) -> Iterator[None]:
        try:
            yield
        except FileError as error:
            self._faults += error.faults

    def _documents(
        self, named: dict[str, Sequence[str | Source]]
    ) -> Iterator[tuple[Document, set[str]]]:
        """Each users or rules file once, with the keys of the settings that name it."""
        found: dict[Path, tuple[Path, set[str]]] = {}
        for role, sources in named.items():
            for path in self._paths(role, sources):
                found.setdefault(path.resolve(), (path, set()))[1].add(role)
        found.pop(self._path.resolve(), None)
        for path, roles in found.values():
            try:
                yield Document.read(path, self._files), roles
            except FileError as error:
                self._faults += error.faults

    def _paths(self, role: str, sources: Sequence[str | Source]) -> Iterator[Path]:
        for index, source in enumerate(sources):
            if not isinstance(source, str):
                continue
            path = self._main.resolve(source)
            try:
                paths = self._files.expand(path)
                for each in paths:
                    self._files.read(each)
            except OSError as error:
                cause = f"cannot read {error.filename}: {error.strerror}"
            else:
                yield from paths
                if any(each.resolve() != self._path.resolve() for each in paths):
                    continue
                cause = f"{path} holds no {role} file (.yaml, .yml or .json)"
            self._faults.append(self._main.fault((role, index), f"{role}: {cause}"))

    def _check_roles(self, document: Document, roles: set[str]) -> None:
        held = {role for role in ("users", "rules") if holds(document, role)}
        for role in held - roles:
            cause = f"this file holds {role}, but `{role}` in {self._path.name} does not name it"
            self._faults.append(document.fault((role,), cause))
        if not held & roles and not ("rules" in roles and holds(document, "tests")):
            keys = " or ".join(f"`{role}:`" for role in sorted(roles))
            self._faults.append(document.fault((), f"expected {keys} in this file"))

    def _add_users(self, users: list[User]) -> None:
        for user in users:
            first = self._users.setdefault(user.name, user)
            if first is not user and user.origin:
                cause = f"the user {user.name!r} is already defined at {first.origin}"
                self._faults.append(Fault(user.origin, cause))

    def _check_anonymous_users(self, settings: Settings) -> None:
        for index, listener in enumerate(settings.listeners):
            name = listener.anonymous
            if name is not None and name not in self._users:
                cause = f"anonymous: there is no user {name!r}{did_you_mean(name, self._users)}"
                self._faults.append(self._main.fault(("listeners", index, "anonymous"), cause))

    def _check_brokers_named(self, settings: Settings) -> None:
        brokers = sorted({listener.broker for listener in settings.listeners})
        if len(brokers) > 1:
            cause = (
                f"the listeners front several brokers ({', '.join(brokers)}),"
                ' so an allow must name its `brokers`; "*" is all of them'
            )
            self._faults += (
                Fault(rule.origin, cause) for rule in self._rules if rule.allow and not rule.brokers
            )
