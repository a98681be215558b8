"""Run one scenario without the instrumentation and with it, and hold the two to be the same."""

import asyncio
import gc
from contextlib import contextmanager

import anthropic
import openai
import pydantic
from opentelemetry.sdk.trace import SpanProcessor

from otel_prefixcache.telemetry import observers
from tests.calls.apis import TOKENS
from tests.calls.styles import entered
from tests.conftest import Telemetry


class Recording(Telemetry, SpanProcessor):
    """Also counts the spans that were started, to show one that never ends."""

    def __init__(self):
        super().__init__()
        self.started = 0
        self.tracer_provider.add_span_processor(self)

    def on_start(self, span, parent_context=None):
        self.started += span.instrumentation_scope.name == "otel_prefixcache"

    @property
    def span(self):
        """The only span."""
        assert self.started == len(self.spans) == 1
        return self.spans[0]


@contextmanager
def instrumented(**settings):
    recording = Recording().instrument(**settings)
    try:
        yield recording
    finally:
        recording.uninstrument()


def tokens_of(span):
    found = {name: span.attributes.get(f"prefixcache.tokens.{name}") for name in TOKENS}
    return {name: count for name, count in found.items() if count is not None}


def describe(value):
    """A value as plain data that compares by type and content."""
    if isinstance(value, pydantic.BaseModel):
        fields = {name: describe(field) for name, field in value}
        return type(value).__name__, fields, getattr(value, "_request_id", None)
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, BaseException):
        return type(value), str(value), type(value.__cause__), type(value.__context__)
    return value


class Caller:
    """Calls one API on the scripted server, through a sync or an async client."""

    def __init__(self, api, server, asynchronous):
        self.api, self.server, self.asynchronous = api, server, asynchronous

    def run(self, scenario, *answers, url=None, after=lambda: None, **options):
        """The scenario's result or exception. `after` runs while the client is still open."""

        async def main():
            client = self.api.client(url or self.server.url, self.asynchronous, **options)
            async with entered(client):
                try:
                    outcome = await scenario(self.api, self.api.resource(client))
                except (Exception, asyncio.CancelledError, KeyboardInterrupt) as error:
                    outcome = error
                after()
                return outcome

        self.server.script(*answers or [self.api.answer])
        return asyncio.run(main())

    def compare(self, scenario, *answers, calls=1, raises=None, settings=None, **options):
        """Check that the caller and the provider see no difference, and return the recording."""
        bare = self.run(scenario, *answers, **options)
        bare_requests = self.server.requests
        if raises:
            assert isinstance(bare, raises)
        elif isinstance(bare, BaseException):
            raise bare

        with instrumented(**settings or {}) as recording:
            ended = []
            traced = self.run(
                scenario, *answers, after=lambda: ended.extend(recording.spans), **options
            )
            if isinstance(traced, BaseException) and type(traced) is not type(bare):
                raise traced
            assert describe(traced) == describe(bare)
            assert self.server.requests == bare_requests
            del traced
            gc.collect(1)
        assert recording.started == len(ended) == len(recording.spans) == calls
        assert recording.total("prefixcache.turns") == calls
        recording.outcome = bare
        return recording


def sdk_members():
    classes = ("BaseClient", "SyncAPIClient", "AsyncAPIClient")
    modules = (anthropic._base_client, openai._base_client)
    return [dict(vars(getattr(module, name))) for module in modules for name in classes]


@contextmanager
def observing():
    """Yields a list that gains what observers are told of each call."""
    seen = []
    stop = observers.subscribe(seen.append)
    try:
        yield seen
    finally:
        stop()
