"""How each model's cache behaves. Rules follow the model's name, whatever the host."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated, Final, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict

from otel_prefixcache.model.model_names import plain_name

_Count = Annotated[int, Meta(ge=0)]


class Rules(Struct, frozen=True, forbid_unknown_fields=True, gc=False):
    """None means unknown, and nothing is concluded from it."""

    minimum: _Count | None = None  # tokens; a shorter prefix is not cached
    lifetime: Annotated[float, Meta(gt=0)] | None = None  # seconds, unless the request asks
    lookback: _Count | None = None  # blocks, or implicit breakpoints, searched from a breakpoint on
    step: _Count | None = None  # reads are rounded down to a multiple of this
    # required: entries are written only at markers. implicit: also at the end of each request.
    markers: Literal["required", "implicit", "none"] | None = None
    strips_thinking: bool | None = None  # earlier thinking leaves the prompt at each new question
    erratic: bool | None = None  # it often reads less for no reason, so only a change is a miss
    maximum: _Count | None = None  # tokens; no more of a prefix than this is cached
    omits_zero: bool | None = None  # its replies leave out the cache's counts when they are zero
    step_varies: bool | None = None  # some models of its family read on a coarser grid than `step`


# Every matching row applies, and a later one overrides the fields that it sets.
BUILT_IN: Final[tuple[tuple[str, Rules], ...]] = (
    ("claude*", Rules(lifetime=300, lookback=20, markers="required")),
    ("claude-3*", Rules(minimum=1024)),
    ("claude-3*haiku*", Rules(minimum=2048)),
    ("claude-opus-4*", Rules(minimum=1024)),
    ("claude-opus-4-[56]*", Rules(minimum=4096)),
    ("claude-opus-4-7*", Rules(minimum=2048)),
    ("claude-sonnet-[45]*", Rules(minimum=1024)),
    ("claude-sonnet-5-[56]*", Rules(minimum=512)),
    ("claude-haiku-4*", Rules(minimum=4096)),
    ("claude-haiku-5*", Rules(minimum=512)),
    ("claude-opus-5*", Rules(minimum=512)),
    ("claude-fable-5*", Rules(minimum=512)),
    ("claude-mythos-5*", Rules(minimum=512)),
    ("claude-mythos-preview*", Rules(minimum=2048)),
    ("claude-3*", Rules(strips_thinking=True)),
    ("claude-*-4*", Rules(strips_thinking=True)),
    ("claude-opus-4-[5-9]*", Rules(strips_thinking=False)),
    ("claude-sonnet-4-[6-9]*", Rules(strips_thinking=False)),
    ("gpt-4[o.]*", Rules(minimum=1024, lifetime=300, step=128, markers="none")),
    ("o[134]*", Rules(minimum=1024, lifetime=300, step=128, markers="none", strips_thinking=True)),
    ("gpt-5*", Rules(minimum=1024, lifetime=300, step=128, markers="none", strips_thinking=True)),
    ("gpt-5*", Rules(step_varies=True)),
    ("gpt-5.4-nano*", Rules(step=1024)),
    ("gpt-5.5*", Rules(step=2048, lifetime=1800)),
    (
        "gpt-5.[6-9]*",
        Rules(lifetime=1800, lookback=21, step=0, markers="implicit", strips_thinking=False),
    ),
    ("gpt-[6-9]*", Rules(minimum=1024, lifetime=1800, lookback=21, markers="implicit")),
    ("gemini*", Rules(minimum=4096, step=2048, markers="none", erratic=True)),
    ("gemini-2*", Rules(minimum=2048, step=1024)),
    ("deepseek*", Rules(step=64, markers="none", step_varies=True)),
    ("nova-*", Rules(minimum=1000, maximum=20_000, lifetime=300, markers="required")),
    # Bedrock's ids, for what differs there. Its oldest Claude models have no cache.
    ("*amazon.nova-*", Rules(omits_zero=True)),
    ("*anthropic.claude-[a-z]*-[4-9]*", Rules(omits_zero=True)),
    ("*anthropic.claude-3-7-*", Rules(omits_zero=True)),
    ("*anthropic.claude-3-5-*-20241022*", Rules(omits_zero=True)),
    ("*anthropic.claude-opus-4-7*", Rules(minimum=4096)),
)
UNKNOWN: Final = Rules()


class RuleBook:
    def __init__(self, overrides: Mapping[str, Rules] | None = None) -> None:
        self._rows = (*BUILT_IN, *((k.lower(), v) for k, v in (overrides or {}).items()))
        self.rules = lru_cache(maxsize=256)(self._rules)

    def _rules(self, requested: str | None, served: str | None) -> Rules:
        """The served name stands in when the requested one is an alias, as on Azure."""
        for model in filter(None, (requested, served)):
            names, fields = (model.lower(), plain_name(model)), {}
            for pattern, rules in self._rows:
                if any(fnmatchcase(name, pattern) for name in names):
                    fields.update({k: v for k, v in asdict(rules).items() if v is not None})
            if fields:
                return Rules(**fields)
        return UNKNOWN
