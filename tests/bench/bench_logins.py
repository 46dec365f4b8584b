"""What a login costs, and whether a crowd gets in, through a real proxy to a real Kafka."""

import base64
import contextlib
import functools
import hashlib
import hmac
import resource
import statistics
import struct
import time

import bcrypt
import trio

from mqgate.identity import Authenticator
from mqgate.identity.hashes import ScramVerifier, scram_keys
from mqgate.identity.throttle import LoginThrottle
from mqgate.server.log import Log
from tests.bench.measure import Row, cpu_seconds
from tests.support.gate import gate
from tests.support.launchers.kafka import kafka
from tests.support.processes import HOST
from tests.support.sessions import FilterHarness
from tests.system.logins.issuing import Signer, trusting

ROUNDS = 3
LOGINS = 300
CROWD = 2000
GUESSERS = 200
SCRAM = "SCRAM-SHA-256"
ELSEWHERE = "127.0.0.2"


# One process plays thousands of clients, so it frames by hand and derives each key only once.
_keys = functools.cache(scram_keys)


async def _ask(sock, api, body):
    """What follows the error code in the answer."""
    await sock.send(struct.pack(">ihhih", 10 + len(body), api, 0 if api == 36 else 1, 1, 0) + body)
    data = b""
    while len(data) < 4 + int.from_bytes(data[:4]):
        if not (more := await sock.recv(4096)):
            raise ConnectionError
        data += more
    if data[8:10] != b"\0\0":
        raise PermissionError
    return data[10:]


async def _converse(say, mechanism, name, secret):
    if mechanism != SCRAM:
        return await say(f"\0{name}\0{secret}".encode())
    first = f"n={name},r=nonce".encode()
    challenge = await say(b"n,," + first)
    nonce, salt, rounds = (part[2:] for part in challenge.split(b","))
    key, _ = _keys(SCRAM, secret.encode(), base64.b64decode(salt), int(rounds))
    final = b"c=biws,r=" + nonce
    signed = hmac.digest(
        hashlib.sha256(key).digest(), b",".join((first, challenge, final)), "sha256"
    )
    proof = (int.from_bytes(key) ^ int.from_bytes(signed)).to_bytes(len(key))
    return await say(final + b",p=" + base64.b64encode(proof))


async def log_in(port, mechanism, name, secret, source=None, then=trio.lowlevel.checkpoint):
    """The last answer comes only once mqgate has reached the broker."""

    async def say(token):
        return (await _ask(sock, 36, len(token).to_bytes(4) + token))[6:]  # SaslAuthenticate

    with trio.socket.socket() as sock:
        if source:
            await sock.bind((source, 0))
        await sock.connect((HOST, port))
        await _ask(sock, 17, len(mechanism).to_bytes(2) + mechanism.encode())  # SaslHandshake
        await _converse(say, mechanism, name, secret)
        await then()


async def _login_cpu_ms(harness, mechanism, name, secret):
    """For the login alone: the mechanism, the login throttle, every check and the log line."""
    spent = []

    async def say(token):
        began = time.thread_time()
        reply = await exchange.step(token)
        spent[-1] += time.thread_time() - began
        return reply

    for _ in range(1 + LOGINS):
        exchange = harness.session(None).sasl(mechanism)
        spent.append(0)
        await _converse(say, mechanism, name, secret)
    return statistics.mean(spent[1:]) * 1000  # the first one computes the hash


def _cpu_ms(running, *login):
    """For the whole connection: accepting it, the login, dialling the broker, log lines, close."""

    async def several():
        for _ in range(LOGINS // 10):
            await log_in(running.port, *login)

    async def load():
        async with trio.open_nursery() as nursery:
            for _ in range(10):
                nursery.start_soon(several)

    before = cpu_seconds(running.process.pid)
    trio.run(load)
    return (cpu_seconds(running.process.pid) - before) * 1000 / LOGINS


async def _crowd(port, login_of):
    """How many get in at their first try. Each stays until all have had their answer."""
    outcomes, everyone = [], trio.Event()

    async def answered(outcome=True):
        outcomes.append(outcome)
        if len(outcomes) == CROWD:
            everyone.set()
        await everyone.wait()

    async def client(number):
        try:
            await log_in(port, *login_of(number), then=answered)
        except OSError:
            await answered(False)

    async with trio.open_nursery() as nursery:
        for number in range(CROWD):
            nursery.start_soon(client, number)
    return sum(outcomes)


async def _login_ms(port, names, guessers):
    """The median time of first logins, each with a bcrypt hash to compute."""

    async def guess(number):
        while True:
            with contextlib.suppress(OSError):
                await log_in(port, "PLAIN", f"slow{number}", "wrong", ELSEWHERE)

    times = []
    async with trio.open_nursery() as nursery:
        for number in range(guessers):
            nursery.start_soon(guess, number)
        await trio.sleep(2 if guessers else 0)
        for name in names:
            began = time.perf_counter()
            await log_in(port, "PLAIN", name, "pw")
            times.append((time.perf_counter() - began) * 1000)
        nursery.cancel_scope.cancel()
    return statistics.median(times)


def _users():
    def hashed():
        return {"password_hash": bcrypt.hashpw(b"pw", bcrypt.gensalt(10)).decode()}

    verifier, shared = ScramVerifier.derive(SCRAM, b"pw").text, hashed()
    return {
        "plain": {"password": "pw"},
        **{f"user{number}": {"password_hash": verifier} for number in range(CROWD)},
        **{f"slow{number}": shared for number in range(GUESSERS)},
        **{f"first{number}": hashed() for number in range(10)},
    }


def rows(folder):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    signer, users = Signer("RS256"), _users()
    logins = {
        SCRAM: (SCRAM, "user0", "pw"),
        "a remembered bcrypt password": ("PLAIN", "slow0", "pw"),
        "an RS256 token": ("PLAIN", "", signer.token()),
    }
    crowds = {
        "each its own SCRAM user": lambda number: (SCRAM, f"user{number}", "pw"),
        "all one bcrypt user": lambda _: ("PLAIN", "slow1", "pw"),
    }
    tokens = trusting(folder, signer)
    harness = FilterHarness("kafka", [], users, tokens=tokens)
    harness.context.authenticator = Authenticator(LoginThrottle())
    with (folder / "logins.log").open("w") as file:
        log = Log(file.fileno())
        harness.record = log.write
        for name, login in logins.items():
            ours = [trio.run(_login_cpu_ms, harness, *login) for _ in range(ROUNDS)]
            yield Row(
                f"CPU of a login with {name}", "ms", ours, "a budget", [1] * ROUNDS, at_most=1
            )
        log.close()

    cpu, admitted = {name: [] for name in logins}, {name: [] for name in crowds}
    quiet, flooded, cpu_plain = [], [], []
    with kafka(folder / "kafka") as cluster:
        listener = {"protocol": "kafka", "upstream": {"address": cluster.address}}
        for _ in range(ROUNDS):
            with gate(folder, listener, users, [], tokens=tokens) as running:
                for name, login in logins.items():
                    trio.run(log_in, running.port, *login)
                    cpu[name].append(_cpu_ms(running, *login))
                cpu_plain.append(_cpu_ms(running, "PLAIN", "plain", "pw"))
                for name, login_of in crowds.items():
                    admitted[name].append(trio.run(_crowd, running.port, login_of))
                firsts = [f"first{number}" for number in range(10)]
                quiet.append(trio.run(_login_ms, running.port, firsts[:5], 0))
                flooded.append(trio.run(_login_ms, running.port, firsts[5:], GUESSERS))
    for name, ours in cpu.items():
        title = f"CPU of a whole connection, from accept to close, with {name}"
        yield Row(title, "ms", ours, "a plain password", cpu_plain)
    for name, ours in admitted.items():
        title = f"{CROWD:,} clients at once, {name}: in at the first try"
        yield Row(title, "clients", ours, "all", [CROWD] * ROUNDS, at_least=1)
    title = f"A first bcrypt login while {GUESSERS} clients guess"
    yield Row(title, "ms", flooded, "with none guessing", quiet)
