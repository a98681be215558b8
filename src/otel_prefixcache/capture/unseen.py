"""Libraries whose model calls no hook reaches. Silence about them would pass for an all-clear."""

from collections.abc import Callable
from functools import partial
from inspect import iscoroutinefunction
from types import ModuleType
from typing import Any, Final

from msgspec import Struct

from otel_prefixcache.capture.patches import Method, Patches
from otel_prefixcache.capture.recorder import Recorder
from otel_prefixcache.telemetry.observers import Unseen, notify_unseen

_PROXY: Final = "use `otel-prefixcache run --proxy`"
_DSPY: Final = Unseen("DSPy", f'pass engine="litellm" to dspy.LM, or {_PROXY}', proxy_sees=True)
_GRPC: Final = Unseen(
    "Gemini over gRPC",
    'use the google-genai package (in LangChain, a "google_genai:" model), or transport="rest"',
)


class Way(Struct, frozen=True):
    """With `methods`, the library has other ways that are seen, so only using one is reported."""

    module: str
    unseen: Unseen
    owner: str = ""
    methods: tuple[str, ...] = ()
    applies: Callable[[Any], bool] = lambda _: True  # given the instance

    def install(self, recorder: Recorder, patches: Patches, module: ModuleType) -> None:
        owner = getattr(module, self.owner, None)
        if self.methods and all(name in getattr(owner, "__dict__", ()) for name in self.methods):
            patches.replace(
                (owner, name, partial(self._wrap, recorder, patches, getattr(owner, name)))
                for name in self.methods
            )
        else:
            recorder.errors.guarded("hooks", self._report, recorder)

    def _wrap(self, recorder: Recorder, patches: Patches, original: Method, bind: Method) -> Method:
        def method(instance: Any, *args: Any, **kwargs: Any) -> Any:
            if patches.active and recorder.errors.guarded("hooks", self.applies, instance):
                recorder.errors.guarded("hooks", self._report, recorder)
            return bind(instance, type(instance))(*args, **kwargs)

        async def async_method(*args: Any, **kwargs: Any) -> Any:
            return await method(*args, **kwargs)

        return async_method if iscoroutinefunction(original) else method

    def _report(self, recorder: Recorder) -> None:
        unseen = self.unseen
        if not notify_unseen(unseen):
            recorder.errors.say_once(
                unseen.library,
                f"otel-prefixcache cannot see model calls by {unseen.library}. To see them, "
                f"{unseen.way_round}.",
            )


def _uses_grpc(client: Any) -> bool:
    return "grpc" in type(client.transport).__name__.lower()


_GOOGLE_SERVICES: Final = (
    ("google.ai.generativelanguage_v1", "generative"),
    ("google.ai.generativelanguage_v1alpha", "generative"),
    ("google.ai.generativelanguage_v1beta", "generative"),
    ("google.cloud.aiplatform_v1", "prediction"),
    ("google.cloud.aiplatform_v1beta1", "prediction"),
)
WAYS: Final = (
    Way("dspy._vendor.lm15.transports._sync", _DSPY, "StdlibTransport", ("stream",)),
    Way("dspy._vendor.lm15.transports._async", _DSPY, "StdlibAsyncTransport", ("stream",)),
    Way("claude_agent_sdk", Unseen("the Claude Agent SDK", _PROXY, proxy_sees=True)),
    Way("xai_sdk", Unseen("xAI's gRPC SDK", "use the OpenAI SDK with xAI's base URL")),
    *(
        Way(
            f"{package}.services.{service}_service.{module}",
            _GRPC,
            f"{service.title()}Service{kind}",
            ("generate_content", "stream_generate_content"),
            _uses_grpc,
        )
        for package, service in _GOOGLE_SERVICES
        for module, kind in (("client", "Client"), ("async_client", "AsyncClient"))
    ),
)
