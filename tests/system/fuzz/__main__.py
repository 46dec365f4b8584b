"""`make fuzz [ARGS="--seconds N MODULE…"]`: coverage-guided fuzzing of every parser.

Each module here has `TARGETS`, functions of bytes that raise only on a bug, and `SEEDS` for them.
An input that fails is saved under .cache/fuzz/.
"""

import argparse
import importlib
import subprocess
import sys

from tests.support.java import CACHE
from tests.system.fuzz import MODULES


def fuzz(module_name, target, seconds):
    import atheris

    with atheris.instrument_imports(include=["mqgate"]):
        module = importlib.import_module(f"tests.system.fuzz.{module_name}")
    folder = CACHE / "fuzz" / f"{module_name}.{target}"
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(module.SEEDS[target]):
        (folder / f"seed-{number}").write_bytes(seed)
    limits = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=1024"]
    arguments = ["fuzz", str(folder), f"-artifact_prefix={folder}-", *limits]
    atheris.Setup(arguments, lambda data: module.TARGETS[target](data))
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(prog="make fuzz", description=__doc__)
    parser.add_argument("modules", nargs="*", metavar="MODULE", help=", ".join(MODULES))
    parser.add_argument("--seconds", type=int, default=30, help="for each target")
    parser.add_argument("--target", help="fuzz this one in this process")
    options = parser.parse_args()
    if options.target:
        return fuzz(options.modules[0], options.target, options.seconds)
    failed = False
    for name in options.modules or MODULES:
        for target in importlib.import_module(f"tests.system.fuzz.{name}").TARGETS:
            argv = [
                "-m",
                "tests.system.fuzz",
                name,
                "--target",
                target,
                "--seconds",
                str(options.seconds),
            ]
            done = subprocess.run(
                [sys.executable, *argv], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
            )
            lines = done.stdout.decode(errors="replace").splitlines()
            print(
                f"{name} {target}:",
                *lines[-40 if done.returncode else -1 :],
                sep="\n  ",
                flush=True,
            )
            failed |= bool(done.returncode)
    return failed


sys.exit(main())
