"""How a demo tells its story: numbered steps, each with what was seen to happen."""

import contextlib
import sys
import tempfile
import textwrap
from pathlib import Path

AUDIT_FIELDS = ("user", "action", "kind", "resource", "rule", "reason")


class Story:
    def __init__(self, folder):
        self.folder = folder
        self._steps = 0

    def step(self, title):
        self._steps += 1
        print(f"\n{self._steps}. {title}", flush=True)

    def say(self, text):
        """A line or a block, such as a rules file, under the current step."""
        print(textwrap.indent(textwrap.dedent(text).strip("\n"), "   "), flush=True)

    def expect(self, happened, text):
        """Tell of an outcome. If it did not happen, the demo ends with a non-zero status."""
        if not happened:
            sys.exit(f"   FAILED: {text}")
        self.say(f"ok: {text}")

    def audit(self, gate, event, **fields):
        """Wait for this line of mqgate's log, and show it."""
        entry = gate.wait_for(event, **fields)
        shown = " ".join(f"{key}={entry[key]!r}" for key in AUDIT_FIELDS if key in entry)
        self.say(f"log: {event} {shown}")


@contextlib.contextmanager
def story(title):
    """Tell a story, with a scratch folder for its broker and its mqgate."""
    print(title, flush=True)
    with tempfile.TemporaryDirectory(prefix="mqgate-demo-") as folder:
        yield Story(Path(folder))
    print("\nThe broker and mqgate have stopped.", flush=True)
