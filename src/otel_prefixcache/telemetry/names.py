"""Every exported name, defined once."""

from typing import Final, Literal, NamedTuple

SCOPE: Final = "otel_prefixcache"
TURN_SPAN: Final = "prefixcache.turn"
TASK_SPAN: Final = "prefixcache.task"

# The semantic-conventions package deprecates its GenAI constants, so these are literals.
OPERATION: Final = "gen_ai.operation.name"
PROVIDER: Final = "gen_ai.provider.name"
REQUEST_MODEL: Final = "gen_ai.request.model"
REQUEST_STREAM: Final = "gen_ai.request.stream"
RESPONSE_MODEL: Final = "gen_ai.response.model"
RESPONSE_ID: Final = "gen_ai.response.id"
CONVERSATION_ID: Final = "gen_ai.conversation.id"
USAGE_INPUT: Final = "gen_ai.usage.input_tokens"
USAGE_OUTPUT: Final = "gen_ai.usage.output_tokens"
USAGE_CACHE_READ: Final = "gen_ai.usage.cache_read.input_tokens"
USAGE_CACHE_WRITE: Final = "gen_ai.usage.cache_write.input_tokens"
SERVER_ADDRESS: Final = "server.address"
SERVER_PORT: Final = "server.port"
RESEND_COUNT: Final = "http.request.resend_count"
ERROR_TYPE: Final = "error.type"

SESSION_ID: Final = "prefixcache.session.id"
TURN: Final = "prefixcache.turn"
TTFT: Final = "prefixcache.ttft"
TOKENS_INPUT: Final = "prefixcache.tokens.input"
TOKENS_CACHE_READ: Final = "prefixcache.tokens.cache_read"
TOKENS_CACHE_CREATION: Final = "prefixcache.tokens.cache_creation"
TOKENS_CACHE_CREATION_LONG: Final = "prefixcache.tokens.cache_creation_long"
TOKENS_OUTPUT: Final = "prefixcache.tokens.output"
TOKENS_MISSED: Final = "prefixcache.tokens.missed"
HIT_RATIO: Final = "prefixcache.hit_ratio"
HASHES: Final = {
    layer: f"prefixcache.hash.{layer}"
    for layer in ("tools", "system", "context", "history", "tail", "settings")
}
OUTCOME: Final = "prefixcache.outcome"
PATTERN: Final = "prefixcache.pattern"
BASIS: Final = "prefixcache.basis"
MISS_CAUSE: Final = "prefixcache.miss.cause"
MISS_LAYER: Final = "prefixcache.miss.layer"
MISS_CHANGE: Final = "prefixcache.miss.change"
MISS_PATH: Final = "prefixcache.miss.path"
MISS_OFFSET: Final = "prefixcache.miss.offset"
MISS_ALSO: Final = "prefixcache.miss.also"
MISS_ADVICE: Final = "prefixcache.miss.advice"
MISS_GAP: Final = "prefixcache.miss.gap"
MISS_LIFETIME: Final = "prefixcache.miss.lifetime"
MISS_EXCERPT_BEFORE: Final = "prefixcache.miss.excerpt.before"
MISS_EXCERPT_AFTER: Final = "prefixcache.miss.excerpt.after"
PROVIDER_MISS_REASON: Final = "prefixcache.provider.miss_reason"
PROVIDER_MISSED_TOKENS: Final = "prefixcache.provider.missed_tokens"
COST: Final = "prefixcache.cost.usd"
COST_WASTED: Final = "prefixcache.cost.wasted_usd"
SERVICE_TIER: Final = "prefixcache.service_tier"
BATCH: Final = "prefixcache.batch"
BATCH_RESULTS: Final = "prefixcache.batch.results"
TASK_RESULT: Final = "prefixcache.task.result"

# Only in the files that `run --save` writes: the line that a miss is blamed on.
SOURCE_KIND: Final = "prefixcache.source.kind"
SOURCE_FILE: Final = "prefixcache.source.file"
SOURCE_LINE: Final = "prefixcache.source.line"

# Labels that only metrics carry.
TOKEN_TYPE: Final = "prefixcache.token.type"  # cache_read, cache_creation, uncached, output
TURN_BUCKET: Final = "prefixcache.turn.bucket"
REACH: Final = "prefixcache.reach"  # all, most, head, none
STAGE: Final = "prefixcache.stage"

# A bucket is named by its first turn, padded so that the names sort.
TURN_BUCKETS: Final = ("001", "002", "004", "008", "016", "032", "064", "128")
# fmt: off
SECONDS_BUCKETS: Final = (
    0.025, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1, 1.5, 2, 3, 5, 7.5, 10, 15, 30, 60, 120, 300,
)
# fmt: on


class Metric(NamedTuple):
    name: str
    kind: Literal["counter", "histogram"]
    unit: str
    description: str
    labels: tuple[str, ...]


TURNS: Final = Metric(
    "prefixcache.turns",
    "counter",
    "{turn}",
    "Model calls. A failed call has an error type and no outcome or pattern.",
    (REQUEST_MODEL, OUTCOME, PATTERN, BASIS, BATCH, ERROR_TYPE),
)
CONTINUING_TURNS: Final = Metric(
    "prefixcache.turns.continuing",
    "counter",
    "{turn}",
    "Judged calls that resend a history, by how much of it was read from the cache.",
    (REQUEST_MODEL, BASIS, REACH, TURN_BUCKET),
)
TOKENS: Final = Metric(
    "prefixcache.tokens",
    "counter",
    "{token}",
    "Tokens billed. The types cache_read, cache_creation and uncached add up to the input.",
    (REQUEST_MODEL, TOKEN_TYPE, OUTCOME, TURN_BUCKET, BATCH),
)
MISSES: Final = Metric(
    "prefixcache.misses",
    "counter",
    "{turn}",
    "Calls that did not read a reusable prefix.",
    (REQUEST_MODEL, MISS_CAUSE, MISS_LAYER),
)
MISSED_TOKENS: Final = Metric(
    "prefixcache.tokens.missed",
    "counter",
    "{token}",
    "Reusable tokens that were not read from the cache.",
    (REQUEST_MODEL, MISS_CAUSE, MISS_LAYER),
)
SPEND: Final = Metric(
    "prefixcache.cost.usd",
    "counter",
    "{USD}",
    "Spend at list price.",
    (REQUEST_MODEL, BATCH),
)
UNCACHED_SPEND: Final = Metric(
    "prefixcache.cost.uncached_usd",
    "counter",
    "{USD}",
    "What the same calls would have cost with no cache. Less the spend, it is the saving.",
    (REQUEST_MODEL, BATCH),
)
WASTE: Final = Metric(
    "prefixcache.cost.wasted_usd",
    "counter",
    "{USD}",
    "What missed tokens were billed, less what reading them would have cost.",
    (REQUEST_MODEL, MISS_CAUSE, MISS_LAYER),
)
TASKS: Final = Metric(
    "prefixcache.tasks",
    "counter",
    "{task}",
    "Named sessions that ended, under the model that took most of their input.",
    (REQUEST_MODEL, TASK_RESULT),
)
TASK_SPEND: Final = Metric(
    "prefixcache.task.cost.usd",
    "counter",
    "{USD}",
    "The whole spend of those tasks, under the same model.",
    (REQUEST_MODEL, TASK_RESULT),
)
ERRORS: Final = Metric(
    "prefixcache.errors",
    "counter",
    "{error}",
    "Unreadable requests and replies, and faults inside the instrumentation.",
    (STAGE,),
)
TTFT_SECONDS: Final = Metric(
    "prefixcache.ttft",
    "histogram",
    "s",
    "Time to the first generated token of a streamed call.",
    (REQUEST_MODEL, OUTCOME, TURN_BUCKET),
)
DURATION_SECONDS: Final = Metric(
    "prefixcache.duration",
    "histogram",
    "s",
    "Time from a call's start to the end of its reply.",
    (REQUEST_MODEL,),
)
METRICS: Final = (
    TURNS,
    CONTINUING_TURNS,
    TOKENS,
    MISSES,
    MISSED_TOKENS,
    SPEND,
    UNCACHED_SPEND,
    WASTE,
    TASKS,
    TASK_SPEND,
    ERRORS,
    TTFT_SECONDS,
    DURATION_SECONDS,
)
