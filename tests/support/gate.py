"""A real `mqgate run`, with its files and its log."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import yaml

from tests.support.processes import HOST, eventually, free_port, running

MQGATE = str(Path(sys.executable).with_name("mqgate"))


def mqgate(*arguments, **options):
    """Run a command to its end."""
    argv = [MQGATE, *map(str, arguments)]
    return subprocess.run(argv, capture_output=True, text=True, timeout=120, **options)


def write_file(path, content):
    """Write text, or data as YAML, in one step."""
    _draft(path, content).replace(path)


def _draft(path, content):
    text = content if isinstance(content, str) else yaml.safe_dump(json.loads(json.dumps(content)))
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text(text)
    return draft


def write_files(folder, listeners, users, rules, **settings):
    """Write a whole set, and return the path of its settings.

    `listeners` is one mapping or a list; `name` and `listen` are filled in where missing.
    `users` is a mapping and `rules` a list, or either is the whole text of its file.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    listeners = [
        {"name": listener["protocol"], "listen": f"{HOST}:{free_port()}", **listener}
        for listener in (listeners if isinstance(listeners, list) else [listeners])
    ]
    write_file(folder / "users.yaml", _document("users", users))
    write_file(folder / "rules.yaml", _document("rules", rules))
    files = {"users": "users.yaml", "rules": "rules.yaml"}
    write_file(folder / "mqgate.yaml", {**files, "listeners": listeners, **settings})
    return folder / "mqgate.yaml"


def _document(key, content):
    return content if isinstance(content, str) else {key: content}


class MqgateProcess:
    """Tests call one a `gate`."""

    def __init__(self, config):
        self.config = Path(config)
        self.folder = self.config.parent
        self.log = self.folder / "mqgate.log"
        self.process = None
        self.settings = yaml.safe_load(self.config.read_text())
        self.ports = {
            listener["name"]: int(listener["listen"].rpartition(":")[2])
            for listener in self.settings["listeners"]
        }
        self.port = next(iter(self.ports.values()))

    def events(self, event=None, **fields):
        """The log so far, narrowed to the lines with this event and these values."""
        lines = self.log.read_text().split("\n")[:-1]
        wanted = {**fields, "event": event} if event else fields
        entries = (json.loads(line) for line in lines if line.startswith("{"))
        return [entry for entry in entries if wanted.items() <= entry.items()]

    def wait_for(self, event, **fields):
        try:
            return eventually(lambda: self.events(event, **fields))[-1]
        except TimeoutError:
            tail = self.log.read_text()[-4000:]
            raise AssertionError(f"no {event} with {fields} in:\n{tail}") from None

    @contextlib.contextmanager
    def reloading(self, outcome="reloaded"):
        """Change files inside this block; it ends when mqgate has taken them up."""
        before = len(self.events(outcome))
        yield
        try:
            eventually(lambda: len(self.events(outcome)) > before)
        except TimeoutError:
            raise AssertionError(f"no {outcome} in:\n{self.log.read_text()[-4000:]}") from None

    def change(self, users=None, rules=None, settings=None):
        """Replace the users or rules, or update the settings, and wait for the reload."""
        contents = {
            self.folder / f"{key}.yaml": _document(key, content)
            for key, content in (("users", users), ("rules", rules))
            if content is not None
        }
        if settings is not None:
            self.settings.update(settings)
            contents[self.config] = self.settings
        # All are written first, since a pause between two would make two reloads of one change.
        drafts = {path: _draft(path, content) for path, content in contents.items()}
        with self.reloading():
            for path, draft in drafts.items():
                draft.replace(path)


@contextlib.contextmanager
def serve(config, prefix=(), **options):
    """Run mqgate on existing files. A bug that it logs fails the test."""
    gate = MqgateProcess(config)
    gate.log.write_text("")
    argv = [*prefix, MQGATE, "run", str(config)]
    with running(argv, gate.log, lambda: gate.events("ready"), kill_after=3, **options) as process:
        gate.process = process
        yield gate
    assert not gate.events("internal_error")


def gate(folder, listeners, users, rules, **settings):
    """`write_files`, then `serve`."""
    return serve(write_files(folder, listeners, users, rules, **settings))
