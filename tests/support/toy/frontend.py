"""Logs a client in to mqgate, and mqgate in to the toy broker."""

from mqgate.errors import BrokerUnavailable, ProtocolError, Refused, WrongLogin
from mqgate.policy import Request, Rule
from mqgate.runtime.filter import Filter
from mqgate.runtime.frontend import Finding, Frontend
from mqgate.runtime.session import Session
from mqgate.runtime.upstream import Account
from mqgate.transport.stream import Stream
from tests.support.toy.filter import MAX_LINE_BYTES, OK, LineFilter, error_line, queue_request


class LineFrontend(Frontend):
    async def handshake(self, session: Session, client: Stream) -> tuple[Filter, Stream]:
        words = (await client.read_until(b"\n", MAX_LINE_BYTES))[:-1].split(b" ", 2)
        if len(words) != 3 or words[0] != b"LOGIN":
            raise ProtocolError("the first command is not a LOGIN")
        try:
            if session.listener.relays_logins:
                broker = await session.relay_password(words[1], words[2], self.try_login)
            else:
                await session.log_in(words[1], words[2])
                # Only now is the broker dialled. Any fault in this block is `BrokerUnavailable`.
                async with session.connect_upstream() as broker:
                    await _log_in(broker, session.account)
        except Refused as refusal:
            await client.send_all(error_line(str(refusal)))
            raise
        except BrokerUnavailable:
            await client.send_all(error_line("the broker is unavailable"))
            raise
        await client.send_all(OK)
        return LineFilter(session), broker

    async def try_login(self, stream: Stream, account: Account) -> None:
        if not await _is_accepted(stream, account):
            raise WrongLogin

    async def probe(self) -> None:
        async with self.context.connect() as broker:
            if self.context.account.username or not self.context.listener.relays_logins:
                await _log_in(broker, self.context.account)

    async def examine_account(self, account: Account, allows: list[Rule]) -> list[Finding]:
        async with self.context.connect() as broker:
            await _log_in(broker, account)
        return [Finding("ok", f"serves {', '.join(str(rule.name) for rule in allows)}")]

    async def examine(self) -> list[Finding]:
        await self.probe()
        return [Finding("ok", "the toy broker accepts the service account")]

    @staticmethod
    def required(request: Request) -> tuple[Request, ...]:
        if request.kind != "queue":
            return (request,)
        return (queue_request(request.action, str(request.name).encode()),)


async def _log_in(broker: Stream, account: Account) -> None:
    if not await _is_accepted(broker, account):
        raise BrokerUnavailable("the broker refused the service account")


async def _is_accepted(broker: Stream, account: Account) -> bool:
    await broker.send_all(
        b"LOGIN %s %s\n" % ((account.username or "").encode(), account.password or b"")
    )
    return await broker.read_until(b"\n", MAX_LINE_BYTES) == OK
