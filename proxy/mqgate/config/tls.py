"""TLS settings. They hold the certificates themselves, so a snapshot needs no file later."""

import contextlib
import os
import ssl
from collections.abc import Iterator
from functools import lru_cache
from typing import Self

from pydantic import Field, model_validator

from mqgate.config.fields import FileContent, Model


class ServerTls(Model):
    cert: FileContent = Field(description="The certificate chain, as PEM.")
    key: FileContent = Field(repr=False, description="Its private key, as PEM.")
    client_ca: FileContent | None = Field(
        None, description="Require client certificates that this CA has signed."
    )

    @model_validator(mode="after")
    def _usable(self) -> Self:
        self.context()
        return self

    def context(self, alpn: str | None = None) -> ssl.SSLContext:
        return _server_context(self, alpn)


class UpstreamTls(Model):
    ca: FileContent | None = Field(None, description="Default: the system's authorities.")
    cert: FileContent | None = Field(None, description="A client certificate for the broker.")
    key: FileContent | None = Field(None, repr=False)

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if (self.cert is None) != (self.key is None):
            raise ValueError("give both cert and key, or neither")
        self.context()
        return self

    def context(self, alpn: str | None = None) -> ssl.SSLContext:
        return _client_context(self, alpn)


# A context is never changed once made: a failed load would break every later handshake.
@lru_cache(maxsize=64)
def _server_context(tls: ServerTls, alpn: str | None) -> ssl.SSLContext:
    context = _new_context(ssl.PROTOCOL_TLS_SERVER, alpn)
    _present(context, tls.cert, tls.key)
    if tls.client_ca is not None:
        context.verify_mode = ssl.CERT_REQUIRED
        _trust(context, tls.client_ca, "client_ca")
    return context


@lru_cache(maxsize=64)
def _client_context(tls: UpstreamTls, alpn: str | None) -> ssl.SSLContext:
    context = _new_context(ssl.PROTOCOL_TLS_CLIENT, alpn)
    if tls.ca is None:
        context.load_default_certs()
    else:
        _trust(context, tls.ca, "ca")
    if tls.cert is not None and tls.key is not None:
        _present(context, tls.cert, tls.key)
    return context


def _new_context(side: int, alpn: str | None) -> ssl.SSLContext:
    context = ssl.SSLContext(side)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.options |= ssl.OP_NO_RENEGOTIATION
    if alpn:
        context.set_alpn_protocols([alpn])
    return context


def _trust(context: ssl.SSLContext, pem: bytes, key: str) -> None:
    try:
        with _as_file(pem) as path:
            context.load_verify_locations(path)
    except ssl.SSLError:
        raise ValueError(f"{key} holds no PEM certificate") from None


def _present(context: ssl.SSLContext, cert: bytes, key: bytes) -> None:
    def no_passphrase() -> bytes:
        raise ValueError("the key has a passphrase; store it without one")

    try:
        with _as_file(cert) as cert_path, _as_file(key) as key_path:
            context.load_cert_chain(cert_path, key_path, no_passphrase)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise ValueError("the key does not belong to the certificate") from None
        detail = f" ({error.reason})" if error.reason else ""
        raise ValueError(f"cert and key must be a PEM certificate and its key{detail}") from None


@contextlib.contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """OpenSSL reads keys from paths only. This one is in memory, for read-only containers."""
    with open(os.memfd_create("pem"), "wb") as file:
        file.write(content)
        file.flush()
        yield f"/proc/self/fd/{file.fileno()}"
