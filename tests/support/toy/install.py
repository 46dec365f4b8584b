"""Makes the toy broker an installed package for a while."""

import contextlib
import os
from pathlib import Path

import pytest

from mqgate.spec import broker_specs

_SITE = Path(__file__).with_name("site")
_REPOSITORY = Path(__file__).parents[3]


@contextlib.contextmanager
def installed(site=_SITE):
    """In this process and in those that it starts. `site` holds a package's .dist-info folder."""
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(site)
            patch.setenv("PYTHONPATH", f"{site}{os.pathsep}{_REPOSITORY}", prepend=os.pathsep)
            broker_specs.cache_clear()
            yield
    finally:
        broker_specs.cache_clear()
