"""Remote documents: their settings, and the last good copy of each."""

import time
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Annotated, Any, Self

import trio
from pydantic import Field, ValidatorFunctionWrapHandler, WrapValidator, model_validator

from mqgate.config.fields import Seconds, Text
from mqgate.config.files import MAX_FILE_BYTES
from mqgate.config.plugins import failure
from mqgate.config.web import REQUEST_SECONDS, Url, WebEndpoint
from mqgate.diagnostics import ConfigError
from mqgate.plugins import Fetched, Plugin, SourceError

_MIN_POLL_SECONDS = 0.1


class Source(WebEndpoint):
    plugin: Text | None = Field(None, description="A plug-in to ask, in place of a url.")
    every: Seconds = Field(30, description="How often it is polled.")
    max_age: Seconds = Field(86400, description="How long a copy outlasts an outage.")
    name: Text | None = Field(None, description="What logs and metrics call it.")

    @model_validator(mode="before")
    @classmethod
    def _hide_secret_url(cls, data: Any) -> Any:
        """Of a URL that is kept in a file or a variable, not even the path is shown."""
        if isinstance(data, dict):
            given = {key.lower(): value for key, value in data.items()}
            if isinstance(given.get("url"), dict) and "name" not in given:
                return {**data, "name": f"url in {' '.join(map(str, given['url'].values()))}"}
        return data

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.url is None) == (self.plugin is None):
            raise ValueError("give a url or a plugin")
        if self.plugin and (self.token or self.tls):
            raise ValueError("token and tls go with a url; a plug-in has its own options")
        if not _MIN_POLL_SECONDS <= self.every < self.max_age:
            raise ValueError("every must be at least 100ms, and less than max_age")
        return self

    @property
    def label(self) -> str:
        """The name in faults, logs and metrics."""
        if self.name or self.plugin:
            return self.name or f"plug-in {self.plugin}"
        url = Url.parse(self.url or b"")
        return url.origin + url.path.partition(";")[0]

    @property
    def key(self) -> Hashable:
        """What must stay the same for a copy to carry over a change of the settings."""
        return self.url, self.plugin


def _path_or_source(value: object, build: ValidatorFunctionWrapHandler) -> object:
    if not isinstance(value, str):
        return build(value)
    if "://" in value:
        raise ValueError("write a URL as {url: …}")
    if not value:
        raise ValueError("the value is empty")
    return value


class _OrPath:
    """Validates as `Source` alone, so that a fault is not reported once for each choice."""

    def __get_pydantic_core_schema__(self, _: Any, schema_of: Any) -> Any:
        return schema_of(Annotated[Source, WrapValidator(_path_or_source)])

    def __get_pydantic_json_schema__(self, core: Any, describe: Any) -> Any:
        return {"anyOf": [{"type": "string"}, describe(core)]}


PathOrSource = Annotated[str | Source, _OrPath()]


class HttpSource(Plugin):
    def __init__(self, source: Source, max_bytes: int = MAX_FILE_BYTES) -> None:
        self._source = source
        self._max_bytes = max_bytes

    async def fetch(self, version: str | None) -> Fetched | None:
        headers = {"Accept": "application/json, application/yaml, */*;q=0.1"}
        if version:
            headers["If-None-Match"] = version
        async with (
            await self._source.client() as client,
            self._source.request(client, "GET", headers) as response,
        ):
            if response.status_code == 304 and version:
                return None
            if response.status_code != 200:
                raise SourceError(f"the server answered {response.status_code}")
            content = bytearray()
            async for chunk in response.aiter_raw():
                content += chunk
                if len(content) > self._max_bytes:
                    raise SourceError(f"the reply is larger than {self._max_bytes >> 20} MiB")
        reply_headers = response.headers
        # YAML that is cut short can be valid and lack its denies. JSON cannot.
        framed = "content-length" in reply_headers or "transfer-encoding" in reply_headers
        if not framed and not content.lstrip().startswith(b"{"):
            raise SourceError("a YAML reply needs a Content-Length or chunks, to prove it whole")
        etag = reply_headers.get("etag", "")
        return Fetched(bytes(content), etag if etag.isascii() else None)


@dataclass
class CachedSource:
    """The last good reply of one source, and the outcome of the latest poll."""

    source: Source
    fetcher: Plugin
    check: Callable[[bytes], object]  # raises `ConfigError` or `ValueError` for a bad reply
    content: bytes | None = None
    version: str | None = None
    confirmed: float = 0  # on the monotonic clock
    asked: float = 0
    failure: str | None = None
    expired: bool = False

    async def refresh(self) -> bool:
        """Ask the source. Returns whether a reload is due."""
        due = False
        try:
            fetched = await self._fetch()
            if fetched and fetched.content != self.content:
                await trio.to_thread.run_sync(self.check, fetched.content)
        except ConfigError as error:
            self.failure = f"line {error.faults[0].origin.line}: {error.faults[0].cause}"
        except (SourceError, ValueError) as error:
            self.failure = str(error)
        else:
            # `expired` is read only now, since it can be set while the fetch is in progress.
            due = self.expired or (fetched is not None and fetched.content != self.content)
            self.content, self.version = fetched or (self.content, self.version)
            self.confirmed, self.failure, self.expired = time.monotonic(), None, False
        self.asked = time.monotonic()
        return due

    async def _fetch(self) -> Fetched | None:
        try:
            with trio.fail_after(REQUEST_SECONDS + 1):
                fetched = await self.fetcher.fetch(self.version)
            if not isinstance(self.content if fetched is None else fetched.content, bytes):
                raise TypeError
        except SourceError:
            raise
        except Exception as error:
            raise SourceError(failure(self.source.plugin or "for HTTP", error)) from None
        return fetched


class SourceCache:
    """What `load` reads in place of the network. A source is fetched here only the first time;
    the server keeps one of these, and refreshes it in the background.
    """

    def __init__(self) -> None:
        self.held: dict[Hashable, CachedSource] = {}
        self.wanted: set[Hashable] = set()  # by the last load, even if it failed

    def get(
        self, source: Source, fetcher: Plugin, check: Callable[[bytes], object]
    ) -> CachedSource:
        self.wanted.add(source.key)
        copy = self.held.get(source.key)
        if copy is None or (copy.content is None and copy.source != source):
            copy = CachedSource(source, fetcher, check)
            # In a thread, since this one may be running trio already.
            with ThreadPoolExecutor(1) as pool:
                pool.submit(trio.run, self._fetch_first, copy).result()
            self.held[source.key] = copy
        copy.source, copy.fetcher, copy.check = source, fetcher, check
        return copy

    async def _fetch_first(self, copy: CachedSource) -> None:
        await copy.refresh()
