"""The login that each call carries: an HMAC of its date header, and of nothing else."""

import hmac
import time
from typing import NamedTuple

from mqgate.brokers.rocketmq.grpc.schema import text
from mqgate.wire.http2.headers import Headers

AUTHORIZATION = b"authorization"
DATE = b"x-mq-date-time"


def _sign(secret: bytes, date: bytes) -> bytes:
    return hmac.digest(secret, date, "sha1").hex().encode()


class Credentials(NamedTuple):
    name: str
    date: bytes
    signature: bytes

    def verifies(self, secret: bytes) -> bool:
        return bool(self.date) and hmac.compare_digest(_sign(secret, self.date), self.signature)


def read_credentials(headers: Headers) -> Credentials | None:
    """None for a client with no access key. A header that is malformed never verifies."""
    if not (header := headers.get(AUTHORIZATION)):
        return None
    pairs = (part.strip().partition(b"=") for part in header.partition(b" ")[2].split(b","))
    values = {key: value for key, _, value in pairs}
    # Some clients follow the name with /region/service.
    name = values.get(b"Credential", b"?").partition(b"/")[0]
    if not name:
        return None
    return Credentials(text(name), headers.get(DATE, b""), values.get(b"Signature", b"").lower())


def signed(username: str | None, password: bytes | None) -> list[tuple[bytes, bytes]]:
    """The headers that log an account in at the broker, if there is one."""
    if username is None:
        return []
    date = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()).encode()
    header = b"MQv2-HMAC-SHA1 Credential=%b, SignedHeaders=%b, Signature=%b"
    signature = _sign(password or b"", date).upper()
    return [(DATE, date), (AUTHORIZATION, header % (username.encode(), DATE, signature))]
