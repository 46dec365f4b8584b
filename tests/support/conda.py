"""Programs from conda-forge, kept under .cache/."""

from tests.support.java import cached, run_tool


def installed(*packages):
    """The folder in which micromamba has installed these packages, such as `"openjdk=8"`."""

    def install(folder):
        options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
        # Programs keep the path that they were installed under, so it must not go through a link.
        prefix = folder.resolve() / "env"
        run_tool(["micromamba", "create", *options, "--prefix", prefix, *packages])

    return (cached(("conda-forge", packages), install) / "env").resolve()
