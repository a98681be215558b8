"""A call in flight."""

from msgspec import Struct

from otel_prefixcache.model.exchange import Api, Exchange, Route, Server
from otel_prefixcache.model.reply import Reply
from otel_prefixcache.named_sessions import Session
from otel_prefixcache.telemetry.emitter import CallSpan
from otel_prefixcache.telemetry.observers import Stack


class LiveCall(Struct, eq=False, kw_only=True):
    """`Recorder.start` makes it, an adapter fills in the rest, and `Recorder.finish` takes it."""

    api: Api
    server: Server
    route: Route
    session_name: str | None
    session: Session | None
    stack: Stack
    span: CallSpan
    number: int  # calls that start later have higher ones
    caller: tuple[int, int]  # the thread and the asyncio task
    started: float  # this and the other times are readings of the recorder's clock
    epoch: float  # added to a reading, gives the time of day

    body: bytes | None = None
    secret: bytes | None = None
    resends: int = 0
    streamed: bool = False
    batch: bool = False
    timed: bool = True  # false when only the result was seen
    answered: float | None = None  # when the reply's headers came
    first_token: float | None = None
    reply: Reply = Reply()
    error: str | None = None

    __repr__ = object.__repr__  # an error tracker that shows locals must not get the body

    def exchange(self, ended: float | None) -> Exchange:
        epoch = self.epoch
        return Exchange(
            api=self.api,
            server=self.server,
            route=self.route,
            request=self.body,
            reply=self.reply,
            error=self.error,
            started=epoch + self.started,
            answered=None if self.answered is None else epoch + self.answered,
            first_token=None if self.first_token is None else epoch + self.first_token,
            ended=epoch + ended if self.timed and ended is not None else None,
            session_name=self.session_name,
            streamed=self.streamed,
            batch=self.batch,
            resends=self.resends,
            secret=self.secret,
        )
