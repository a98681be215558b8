"""Gemini's explicit caches: made, listed, read, extended and deleted under `cachedContents`."""

import re
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from . import errors, gemini_rules
from .api import at_once
from .clock import Clock
from .exchange import Answer, InvalidRequest, Json, Request, count_tokens
from .histories import Histories

_DEFAULT_TTL = "3600s"


@dataclass
class _Cache:
    account: str
    resource: Json
    expires_at: float = 0.0


class CachedContents:
    path = r"/cachedContents(/[^/]+)?"
    error = staticmethod(errors.google)

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._caches: Histories[_Cache] = Histories()

    def answer(self, request: Request) -> Answer:
        name = request.path.rpartition("/")[2]
        match request.method, name:
            case "POST", "cachedContents":
                return at_once(200, self._create(request))
            case "GET", "cachedContents":
                found = [c.resource for c in self._caches.values() if self._visible(c, request)]
                return at_once(200, {"cachedContents": found} if found else {})
        cache = self._find(name, request)
        if request.method == "DELETE":
            cache.expires_at = float("-inf")
            return at_once(200, {})
        if request.method == "PATCH":
            self._set_expiry(cache, gemini_rules.camel(request.body))
        return at_once(200, cache.resource)

    def size(self, name: str, request: Request) -> int:
        """The tokens in the cache that a request names. Using a cache does not extend its life."""
        resource = self._find(name.rpartition("/")[2], request).resource
        if resource["model"].rpartition("/")[2] != request.model:
            raise InvalidRequest("The request and the CachedContent must use the same model.")
        return int(resource["usageMetadata"]["totalTokenCount"])

    def _create(self, request: Request) -> Json:
        body = gemini_rules.camel(request.body)
        model = body["model"]
        if gemini_rules.version(model) >= 4:
            raise InvalidRequest(f"{model} is not supported for createCachedContent.", 404)
        tokens = count_tokens("".join(gemini_rules.render(model, body)))
        if tokens < (minimum := gemini_rules.minimum(model)):
            counts = f"total_token_count={tokens}, min_total_token_count={minimum}"
            raise InvalidRequest(f"Cached content is too small. {counts}")
        name = secrets.token_hex(8)
        parent = re.search(r"projects/[^/]+/locations/[^/]+/", request.path)
        resource = {
            "name": f"{parent[0] if parent else ''}cachedContents/{name}",
            "model": model,
            "displayName": body.get("displayName", ""),
            "createTime": _timestamp(datetime.now(UTC)),
            "usageMetadata": {"totalTokenCount": tokens},
        }
        cache = _Cache(request.account, resource)
        self._set_expiry(cache, body)
        self._caches.keep(name, cache, tokens=0)
        return resource

    def _set_expiry(self, cache: _Cache, body: Json) -> None:
        now = datetime.now(UTC)
        if "expireTime" in body:
            life = datetime.fromisoformat(body["expireTime"]) - now
        else:
            life = timedelta(seconds=float(body.get("ttl", _DEFAULT_TTL).removesuffix("s")))
        cache.expires_at = self._clock.now() + life.total_seconds()
        cache.resource |= {"updateTime": _timestamp(now), "expireTime": _timestamp(now + life)}

    def _find(self, name: str, request: Request) -> _Cache:
        if name in self._caches and self._visible(self._caches.get(name), request):
            return self._caches.get(name)
        raise InvalidRequest("CachedContent not found (or permission denied)", 403)

    def _visible(self, cache: _Cache, request: Request) -> bool:
        return cache.account == request.account and self._clock.now() <= cache.expires_at


def _timestamp(moment: datetime) -> str:
    return moment.isoformat().replace("+00:00", "Z")
