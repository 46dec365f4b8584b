"""kafka-python's message descriptions and code generator, without the rest of that package.

`import kafka` loads its producer, consumer and admin client too, which is a fifth of mqgate's
memory. The part needed here stands alone, so it is loaded as a package of its own.
"""

import importlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

_NAME = "kafka_protocol_schemas"


def _load() -> Any:
    whole = importlib.util.find_spec("kafka")
    start = Path((whole and whole.origin) or "kafka").parent / "protocol/schemas/__init__.py"
    spec = importlib.util.spec_from_file_location(_NAME, start)
    if spec is None or spec.loader is None or not start.exists():
        raise ImportError("mqgate needs the package kafka-python, version 3")
    sys.modules[_NAME] = part = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(part)
    return part


_part = _load()
load_json = _part.load_json
StructField = _part.StructField
CodegenContext = importlib.import_module(f"{_NAME}.fields.codegen").CodegenContext
