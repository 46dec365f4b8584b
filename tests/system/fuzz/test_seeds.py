"""Keeps the fuzz targets working, with a few seeded changes to each seed."""

import importlib
import random

import pytest

from tests.system.fuzz import MODULES


@pytest.mark.parametrize("name", MODULES)
def test_no_target_fails_near_its_seeds(name):
    module, chance = importlib.import_module(f"tests.system.fuzz.{name}"), random.Random(0)
    assert module.TARGETS.keys() == module.SEEDS.keys()
    for target, run in module.TARGETS.items():
        for seed in module.SEEDS[target]:
            run(seed)
        for _ in range(150):
            data = bytearray(chance.choice(module.SEEDS[target]))
            at = chance.randrange(len(data) + 1)
            data[at : at + chance.randrange(3)] = chance.randbytes(chance.randrange(3))
            run(bytes(data))
