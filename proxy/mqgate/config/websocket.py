"""A listener's `websocket`, and which web pages may use it."""

from contextlib import suppress
from typing import Annotated, Any, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    Field,
    GetPydanticSchema,
    PrivateAttr,
    TypeAdapter,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from mqgate.addresses import common_networks, parse_ip
from mqgate.config.fields import Many, Model, Networks, Text
from mqgate.policy.rule import ANY

_DEFAULT_PORTS = {"http": 80, "https": 443}
_MAX_ORIGIN_LENGTH = 300  # a DNS name, a scheme and a port


def _origin(text: str) -> str:
    """As a browser sends it. Raises `ValueError`."""
    with suppress(ValueError):
        url = urlsplit(text.strip().lower())
        has_more = url.path.strip("/") or url.query or url.fragment or "@" in url.netloc
        if url.scheme not in ("", "ws", "wss") and url.hostname and not (has_more or ANY in text):
            host = url.hostname.encode("idna").decode()
            port = "" if url.port in (None, _DEFAULT_PORTS.get(url.scheme)) else f":{url.port}"
            return f"{url.scheme}://{f'[{host}]' if ':' in host else host}{port}"
    raise ValueError('expected the origin of a page, such as https://shop.example.com, or "*"')


def _origin_or_any(text: str) -> str:
    return text if text == ANY else _origin(text)


def _path(text: str) -> str:
    if not text.startswith("/") or "?" in text:
        raise ValueError("expected a path such as /ws")
    return text


class Page(NamedTuple):
    """The web page that has opened a connection, by its `Origin` header."""

    origin: str

    @classmethod
    def of(cls, origin: str | None, host: str | None, has_tls: bool) -> "Page | None":
        """None for a client that is no browser. Some of those name the listener itself.

        mqgate serves no page, so a browser does that only if a site has pointed its own DNS name
        at mqgate. It cannot do so with an IP address, or where the certificate must have the name,
        which is for an `https` page. `host` is None for a reverse proxy's, which may serve pages.
        """
        if origin is None:
            return None
        origin = origin[:_MAX_ORIGIN_LENGTH]
        with suppress(ValueError):
            origin = _origin(origin)
            scheme, name = urlsplit(origin).scheme, urlsplit(origin).hostname or ""
            is_own = host and origin == _origin(f"{scheme}://{host}")
            if is_own and (scheme == "https" if has_tls else name == "localhost" or parse_ip(name)):
                return None
        return cls(origin)


class WebSocket(Model):
    path: Annotated[Text, AfterValidator(_path)] | None = Field(None, description="Default: any.")
    origins: Many[Annotated[Text, AfterValidator(_origin_or_any)]] | None = Field(
        None, description="The pages that may connect. Default: any that gives a password or token."
    )
    forwarded_from: Networks = Field(
        (), description="Reverse proxies, which must name the client in X-Forwarded-For."
    )
    _lends_logins: bool = PrivateAttr(True)  # to the pages in `origins`

    def narrowed_by(self, other: Self) -> Self:
        """What both allow."""
        mine, theirs = self.origins, other.origins
        if mine is None or (theirs is not None and ANY in mine):
            origins = theirs
        else:
            origins = tuple(it for it in mine if theirs is None or ANY in theirs or it in theirs)
        proxies = common_networks(self.forwarded_from, other.forwarded_from)
        both = self.model_copy(update={"origins": origins, "forwarded_from": proxies})
        both._lends_logins = self._lends_logins and (mine is None) == (theirs is None)
        return both

    def refusal(self, page: Page | None, is_login_lent: bool = False) -> str | None:
        """A browser lends its certificate and its address to any page that it shows."""
        if page is None or (self.origins is None and not is_login_lent):
            return None
        listed = self.origins if self._lends_logins or not is_login_lent else None
        if {ANY, page.origin}.isdisjoint(listed or ()):
            return f"the page {page.origin!r} is not among websocket.origins"
        return None


def _on_or_off(value: object, build: ValidatorFunctionWrapHandler) -> object:
    if isinstance(value, str):
        return build({}) if TypeAdapter(bool).validate_python(value) else None
    return build(value)


def _or_boolean(core: Any, describe: Any) -> dict[str, Any]:
    return {"anyOf": [{"type": "boolean"}, describe(core)]}


WebSocketSetting = Annotated[
    WebSocket | None,
    WrapValidator(_on_or_off),
    GetPydanticSchema(get_pydantic_json_schema=_or_boolean),
]
