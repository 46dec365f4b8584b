import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Each folder runs in one process, so that its brokers start once."""
    for item in items:
        folder = "-".join(item.path.parent.relative_to(config.rootpath / "tests").parts[:2])
        item.add_marker(pytest.mark.xdist_group(folder))
