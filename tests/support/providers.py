"""Providers that answer at once, and SDK clients that never leave the process."""

import httpx2

from otel_prefixcache.testing import SimulatedProvider

LOOPBACK = "http://127.0.0.1:9"


def instant_provider(**options):
    """Served on a port, it would otherwise wait as a real one does."""
    waits = ("base_ttft", "seconds_per_input_token", "seconds_per_output_token")
    return SimulatedProvider(**dict.fromkeys(waits, 0) | options)


def mock_http(answer, asynchronous=False, **options):
    """An HTTP client that answers each request by calling a function."""
    kind = httpx2.AsyncClient if asynchronous else httpx2.Client
    return kind(transport=httpx2.MockTransport(answer), trust_env=False, **options)


def mock_sdk(kind, answer, **options):
    """A client of this SDK class, on such an HTTP client."""
    http = mock_http(answer, kind.__name__.startswith("Async"))
    return kind(**{"api_key": "dummy", "base_url": LOOPBACK, "http_client": http} | options)


def answering(kind, *replies, **options):
    """One that gets these replies in turn. Each is a response, or the JSON of a good one."""
    queue = [httpx2.Response(200, json=r) if isinstance(r, dict) else r for r in replies]
    return mock_sdk(kind, lambda _: queue.pop(0), **options)


def endpoint_of(client, api):
    return client.chat.completions if api == "chat" else getattr(client, api)
