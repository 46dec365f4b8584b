"""Runs pytest, with these arguments, on each supported Python but the one that runs this."""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import conda
from tests.support.java import run_tool
from tests.support.processes import ROOT

VERSIONS = ("3.11", "3.12", "3.13", "3.14")
UV = Path(sys.executable).with_name("uv")


def passes_on(version, arguments):
    python = conda.installed(f"python={version}") / "bin/python"
    with tempfile.TemporaryDirectory() as venv:
        run_tool([UV, "venv", "--python", python, venv])
        install = [UV, "pip", "install", "--python", venv]
        run_tool([*install, "-r", "requirements/dev.txt"], cwd=ROOT)
        run_tool([*install, "--no-deps", "-e", "."], cwd=ROOT)
        print(f"Python {version}", flush=True)
        return subprocess.run([f"{venv}/bin/pytest", *arguments], cwd=ROOT).returncode == 0


if __name__ == "__main__":
    own = f"{sys.version_info.major}.{sys.version_info.minor}"
    failed = [each for each in VERSIONS if each != own and not passes_on(each, sys.argv[1:])]
    sys.exit(f"failed on Python {', '.join(failed)}" if failed else 0)
