"""When a certificate expires. Importing `cryptography` would add a fifth to idle memory."""

import base64
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache

_PEM = re.compile(rb"(?m)^-----BEGIN (?:TRUSTED |X509 )?CERTIFICATE-----([^-]*)-----END")
_VERSION, _UTC_TIME = 0xA0, 0x17  # DER tags
_LONG_FORM = 0x80  # set in a length whose other bits count the bytes of the real length


@lru_cache(maxsize=64)
def expiry(pem: bytes) -> float:
    """The earliest expiry of the certificates in a chain, as a Unix time.

    OpenSSL has loaded the chain before, so its structure is sound.
    """
    return min(_not_after(base64.b64decode(found)) for found in _PEM.findall(pem))


def _not_after(der: bytes) -> float:
    """RFC 5280, section 4.1."""
    _, certificate = next(_elements(der))
    _, signed = next(_elements(certificate))
    _serial, _algorithm, _issuer, validity, *_ = (
        content for tag, content in _elements(signed) if tag != _VERSION
    )
    _, (tag, time) = _elements(validity)
    if tag == _UTC_TIME:
        time = (b"19" if time >= b"50" else b"20") + time
    return datetime.strptime(time.decode(), "%Y%m%d%H%M%SZ").replace(tzinfo=UTC).timestamp()


def _elements(der: bytes) -> Iterator[tuple[int, bytes]]:
    """The tag and content of each DER value in a row."""
    while der:
        start, size = 2, der[1]
        if size & _LONG_FORM:
            start += size - _LONG_FORM
            size = int.from_bytes(der[2:start])
        yield der[0], der[start : start + size]
        der = der[start + size :]
