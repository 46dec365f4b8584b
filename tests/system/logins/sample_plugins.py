"""Plug-ins of every kind, working and faulty."""

from pathlib import Path

import trio

from mqgate.plugins import Fetched, Plugin


class Checks(Plugin):
    def __init__(self, options):
        if "word" not in options:
            raise ValueError("give the option `word`")
        self.word = options["word"]

    async def check_login(self, login, client):
        if login.user.name == "slow":
            await trio.sleep_forever()
        if login.user.name == "crash":
            raise KeyError(self.word)
        return "not from there" if str(client.address) == "10.6.6.6" else None

    def check_request(self, subject, request):
        if request.name == "crash":
            raise KeyError(self.word)
        return "a barred word" if self.word in f"{request.name} {request.routing_key}" else None


class Inventory(Plugin):
    """Users from a file of `name:password` lines."""

    def __init__(self, options):
        self.path = Path(options["path"])

    async def fetch(self, version):
        text = self.path.read_text()
        entries = (
            "{}: {{password: {}, groups: team}}".format(*it.split(":")) for it in text.split()
        )
        return (
            None if text == version else Fetched(f"users: {{{', '.join(entries)}}}".encode(), text)
        )


class _Crash:
    def __init__(self, attempt):
        pass

    async def step(self, token):
        if token == b"nonsense":
            return b"", True
        raise RuntimeError(token)


class Faulty(Plugin):
    mechanisms = {"CRASH": _Crash}  # noqa: RUF012


class ClaimsPlain(Plugin):
    mechanisms = {"plain": _Crash}  # noqa: RUF012


def NotAPlugin(options):
    return object()
