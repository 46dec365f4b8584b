from pathlib import Path

MODULES = sorted(
    path.stem
    for path in Path(__file__).parent.glob("[a-z]*.py")
    if not path.stem.startswith("test")
)
