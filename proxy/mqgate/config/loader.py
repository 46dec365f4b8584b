"""Files in, one snapshot out."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from mqgate.config.document import Document
from mqgate.config.files import Files
from mqgate.config.rules_file import RuleTest, read_rules
from mqgate.config.settings import Settings
from mqgate.config.snapshot import Snapshot
from mqgate.config.users_file import read_users
from mqgate.faults import Fault, FileError, did_you_mean
from mqgate.identity import Directory, User
from mqgate.policy import Policy, Rule


def load(path: Path, files: Files | None = None) -> Snapshot:
    """Raises `FileError` with the faults of every file."""
    return _Loader(path, files or Files()).snapshot()


def withdraw_logins(snapshot: Snapshot, files: Files) -> Snapshot:
    """For when `load` fails: `snapshot`, less the logins that valid users files now withdraw."""
    readable: dict[str, User] = {}
    broken: set[str] = set()
    for source in snapshot.settings.users:
        try:
            paths = files.expand(snapshot.path.parent / source)
        except OSError:
            return snapshot
        for path in paths:
            try:
                document = Document.read(path, files)
                if not _holds(document, "users"):
                    broken.add(str(path))
                for user in read_users(document):
                    readable[user.name] = user.narrowed_by(readable.get(user.name, user))
            except FileError:
                broken.add(str(path))
    before = list(snapshot.users.users.values())
    after = [
        user.narrowed_by(readable[user.name]) if user.name in readable else user
        for user in before
        if user.name in readable or (user.origin and user.origin.file in broken)
    ]
    return snapshot if after == before else replace(snapshot, users=Directory(after))


def _holds(document: Document, section: str) -> bool:
    return any(key.lower() == section for key in document.data)


class _Loader:
    def __init__(self, path: Path, files: Files) -> None:
        self._path = path
        self._files = files
        self._main = Document.read(path, files)
        self._faults: list[Fault] = []
        self._users: dict[str, User] = {}
        self._rules: list[Rule] = []
        self._tests: list[RuleTest] = []

    def snapshot(self) -> Snapshot:
        main = self._main
        settings = main.validate(Settings, main.data)
        for document, roles in self._documents(settings):
            self._check_roles(document, roles)
            with self._collecting():
                self._add_users(read_users(document))
            if "rules" in roles and (_holds(document, "rules") or _holds(document, "tests")):
                with self._collecting():
                    found = read_rules(document)
                    self._rules += found.rules
                    self._tests += found.tests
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
        return Snapshot(self._path, settings, users, policy, tuple(self._tests), origins)

    @contextlib.contextmanager
    def _collecting(self) -> Iterator[None]:
        try:
            yield
        except FileError as error:
            self._faults += error.faults

    def _documents(self, settings: Settings) -> Iterator[tuple[Document, set[str]]]:
        """Each users or rules file once, with the keys of the settings that name it."""
        found: dict[Path, tuple[Path, set[str]]] = {}
        for role, sources in (("users", settings.users), ("rules", settings.rules)):
            for path in self._paths(role, sources):
                found.setdefault(path.resolve(), (path, set()))[1].add(role)
        found.pop(self._path.resolve(), None)
        for path, roles in found.values():
            try:
                yield Document.read(path, self._files), roles
            except FileError as error:
                self._faults += error.faults

    def _paths(self, role: str, sources: Sequence[str]) -> Iterator[Path]:
        for index, source in enumerate(sources):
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
        held = {role for role in ("users", "rules") if _holds(document, role)}
        for role in held - roles:
            cause = f"this file holds {role}, but `{role}` in {self._path.name} does not name it"
            self._faults.append(document.fault((role,), cause))
        if not held & roles and not ("rules" in roles and _holds(document, "tests")):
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
