"""Everything that the files say, frozen."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mqgate.config.listeners import Listener
from mqgate.config.rules_file import RuleTest
from mqgate.config.settings import Limits, Settings
from mqgate.faults import Origin
from mqgate.identity import Directory
from mqgate.policy import Policy


@dataclass(frozen=True)
class Snapshot:
    """Plain data, with secrets and certificates inside: workers are sent it, and read no file."""

    path: Path
    settings: Settings
    users: Directory
    policy: Policy
    tests: tuple[RuleTest, ...]
    listener_origins: Mapping[str, Origin]

    @cached_property
    def listeners(self) -> Mapping[str, Listener]:
        return {listener.name: listener for listener in self.settings.listeners}

    @property
    def limits(self) -> Limits:
        return self.settings.limits
