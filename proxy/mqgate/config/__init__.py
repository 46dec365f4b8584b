"""Files in, one frozen snapshot out. Every fault names its file, line and cause."""

from mqgate.config.files import Files
from mqgate.config.listeners import Listener
from mqgate.config.loader import load
from mqgate.config.settings import Limits, Settings
from mqgate.config.snapshot import Snapshot
from mqgate.config.sources import SourceCache

__all__ = [
    "Files",
    "Limits",
    "Listener",
    "Settings",
    "Snapshot",
    "SourceCache",
    "load",
]
