"""Which tests `make test-quick` runs: those that need no root, Java, Go, browser or broker.

Each of those takes a child process. So a test is `slow` if it or one of its fixtures mentions
`subprocess`, directly or through other code under tests/. This errs on the slow side. If it misses
a way, the test fails when it starts the program, and can be marked `slow` by hand.
"""

import functools
import inspect
import sys
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

# Their only child processes are Python and mqgate.
_ALWAYS_QUICK = ("tests/unit/", "tests/conformance/")
_STARTS_PROCESSES = ("subprocess", "playwright")


def is_slow(item):
    if item.nodeid.startswith(_ALWAYS_QUICK):
        return False
    fixtures = [each.func for same in item._fixtureinfo.name2fixturedefs.values() for each in same]
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    if any("getfixturevalue" in each.__code__.co_names for each in fixtures):
        return True  # it picks among brokers
    return any(map(_starts_processes, _code_in([item.function, *fixtures, *parameters])))


@functools.cache
def _starts_processes(root):
    seen, unvisited = {root}, [root]
    while unvisited:
        code = unvisited.pop()
        if _package_of(code) in _STARTS_PROCESSES:
            return True
        if _package_of(code) == "tests":
            found = set(_code_in(_mentioned_by(code))) - seen
            seen |= found
            unvisited += found
    return False


def _package_of(code):
    module = code.__name__ if isinstance(code, ModuleType) else code.__module__
    return (module or "").partition(".")[0]


def _code_in(values):
    """The functions, classes and modules among these values, without their decorators."""
    for value in values:
        if isinstance(value, ModuleType | type):
            yield value
        elif isinstance(value, dict | list | tuple):
            yield from _code_in(value.values() if isinstance(value, dict) else value)
        elif hasattr(value, "is_hypothesis_test"):
            yield from _code_in([value.hypothesis.inner_test])
        elif callable(value) and isinstance(inner := inspect.unwrap(value), FunctionType):
            yield inner


def _mentioned_by(code):
    if isinstance(code, ModuleType):
        return []  # what a function takes from a module is found with that function
    if isinstance(code, type):
        return [*code.__bases__, *vars(code).values()]
    names = set(_names_in(code.__code__))
    found = [code.__globals__[name] for name in names if name in code.__globals__]
    modules = [vars(each) for each in found if isinstance(each, ModuleType)]
    return found + [module[name] for module in modules for name in names if name in module]


def _names_in(code):
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


class ProgramGuard:
    """While `is_on`, only the programs of this virtual environment can be started."""

    def __init__(self):
        self.is_on = False
        sys.addaudithook(self._audit)

    def _audit(self, event, arguments):
        if event == "subprocess.Popen" and self.is_on:
            program = Path(arguments[0])
            # ctypes runs ldconfig to find a library.
            if program.parent != Path(sys.executable).parent and program.name != "ldconfig":
                raise RuntimeError(f"a quick test starts {program}: give it @pytest.mark.slow")
