"""Tells a model call from any other request, and reads what its URL and headers say."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, Final
from urllib.parse import unquote, urlsplit

from msgspec import Raw, Struct
from msgspec.json import Decoder
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from otel_prefixcache.model.exchange import Api, Route, Server
from otel_prefixcache.model.model_names import public_name
from otel_prefixcache.wire import DIALECTS
from otel_prefixcache.wire.blocks import decode
from otel_prefixcache.wire.dialect import MALFORMED, Dialect, Url
from otel_prefixcache.wire.values import model_of, text_of

# The names are those of OpenTelemetry's conventions.
_HOSTS: Final = {
    r"api\.deepseek\.com": "deepseek",
    r"api\.groq\.com": "groq",
    r"api\.mistral\.ai": "mistral_ai",
    r"api\.perplexity\.ai": "perplexity",
    r"api\.x\.ai": "x_ai",
    r"generativelanguage\.googleapis\.com": "gcp.gemini",
    r"aiplatform\.(?:[\w-]+\.)*googleapis\.com|prediction\.vertexai\.goog": "gcp.vertex_ai",
    r"openai\.azure\.(?:com|us|cn)": "azure.ai.openai",
    r"bedrock-(?:runtime|mantle)[\w.-]*\.(?:amazonaws\.com(?:\.cn)?|api\.aws)": "aws.bedrock",
}
_VERTEX_PATH: Final = re.compile(r"/projects/[^/]+/locations/|/publishers/")
# The host of a dedicated Vertex endpoint holds the project's number.
_PRIVATE_LABELS: Final = re.compile(r"^.*\.(?=prediction\.vertexai\.goog$)")
_API_VERSION: Final = re.compile(r"/v\d\w*(?=/|$)")
_PORTS: Final = {"http": 80, "https": 443, "ws": 80, "wss": 443}

_URLS: Final = tuple((dialect, url) for dialect in DIALECTS.values() for url in dialect.urls)
_ENDINGS: Final = tuple(
    {spelling for _, url in _URLS for each in url.endings for spelling in (each, f"{each}/")}
)

_top_level: Final = Decoder(dict[str, Raw]).decode


class Target(Struct, frozen=True, gc=False):
    """What a URL says of a model call."""

    api: Api
    server: Server
    route: Route
    streamed: bool | None
    candidates: tuple[tuple[Dialect, Url], ...]  # InvokeModel's URL takes several APIs' bodies

    def for_body(
        self, body: bytes, abridged: Callable[[Api, bytes], bytes] = lambda _, body: body
    ) -> "Target | None":
        """With what the body adds, or None if it shows that this is no model call.

        `abridged` may leave out messages, which saves scanning them.
        """
        dialect, url = self.candidates[0]
        try:
            needed = url.accepts or dialect.model_field
            fields = _top_level(abridged(dialect.api, body)) if needed else {}
        except MALFORMED:
            fields = {}
        for dialect, url in self.candidates:
            if url.accepts is None or url.accepts(fields):
                model = model_of(_value(fields, dialect.model_field))
                streamed = self.streamed or _value(fields, dialect.stream_field) is True
                route = replace(self.route, model=model) if model else self.route
                return replace(self, api=dialect.api, route=route, streamed=streamed)
        return None


def _value(fields: Mapping[str, Raw], name: str | None) -> Any:
    try:
        return decode(fields[name]) if name and name in fields else None
    except MALFORMED:
        return None


def may_be_model_call(path: str) -> bool:
    """A quick first test of a path without its query."""
    return path.endswith(_ENDINGS)


def without_query(url: str) -> str:
    return url.partition("?")[0].partition("#")[0]


def recognise(url: str) -> Target | None:
    """For a POST. Counting tokens and submitting a batch are not model calls."""
    url = without_query(url)  # a query may hold a key
    return _recognise(url) if may_be_model_call(url) else None


@lru_cache(maxsize=256)
def _recognise(url: str) -> Target | None:
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port or _PORTS.get(parts.scheme)
    except ValueError:
        return None
    path = unquote(parts.path).removesuffix("/")
    matches = [(dialect, each, m) for dialect, each in _URLS if (m := each.pattern.search(path))]
    if not matches:
        return None
    dialect, first, match = matches[0]
    found = match.groupdict()
    named = text_of(found.get("model"))
    model = named and public_name(named)
    # Another project, deployment or profile is another cache. Only a digest of them is kept.
    place = _API_VERSION.sub("", path[: match.start()]).strip("/") + (found.get("scope") or "")
    place += named if named and named != model and not named.endswith(f"/{model}") else ""
    address = host and _PRIVATE_LABELS.sub("", host)
    provider = provider_of(host or "") or first.provider
    if provider is None:
        provider = "gcp.vertex_ai" if _VERTEX_PATH.search(path) else dialect.provider
    return Target(
        api=dialect.api,
        server=Server(provider, address, port if host else None),
        route=Route(model, xxh3_64_hexdigest(f"{host}:{port}/{place}".encode(errors="replace"))),
        streamed=True if found.get("stream") else None,
        candidates=tuple((each, url) for each, url, _ in matches),
    )


def provider_of(host: str) -> str | None:
    """None for a host that says nothing of who runs it."""
    return next((name for end, name in _HOSTS.items() if re.search(f"(?:{end})$", host)), None)
