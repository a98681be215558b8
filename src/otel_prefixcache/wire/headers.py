"""The few headers that matter to a cache."""

from collections.abc import Container, Iterable, Mapping
from typing import Final

from otel_prefixcache.model.exchange import Api, Route
from otel_prefixcache.wire import DIALECTS

Headers = Iterable[tuple[str | bytes, str | bytes]]

REQUEST_HEADERS: Final = frozenset(filter(None, (d.betas_header for d in DIALECTS.values())))
RESPONSE_HEADERS: Final = frozenset(filter(None, (d.workspace_header for d in DIALECTS.values())))


def picked(headers: Headers, wanted: Container[bytes]) -> dict[bytes, bytes]:
    """By lower-case name. The values of one that is given more than once are joined."""
    found: dict[bytes, bytes] = {}
    for given, value in headers:
        name = (given if isinstance(given, bytes) else given.encode(errors="replace")).lower()
        if name in wanted:
            data = value if isinstance(value, bytes) else str(value).encode(errors="replace")
            found[name] = found[name] + b"," + data if name in found else data
    return found


def route_with(
    api: Api, route: Route, request: Mapping[bytes, bytes], response: Mapping[bytes, bytes]
) -> Route:
    """Adds what a call's headers say. They are by lower-case name."""
    dialect = DIALECTS[api]
    betas = request.get(dialect.betas_header or b"")
    workspace = response.get(dialect.workspace_header or b"")
    return Route(route.model, route.endpoint, workspace, betas.decode("latin-1") if betas else None)
