"""Reading the spans that a peer's program prints."""


def is_ours(span):
    return span["scope"] == "otel_prefixcache"


def counts_of(spans):
    """Who counted the call's usage, and as what, in any convention's attributes."""
    prefixes = ("gen_ai.usage.", "llm.token_count.", "llm.usage.")
    counts = [
        (span["scope"], {key: value for key, value in span.items() if key.startswith(prefixes)})
        for span in spans
    ]
    return [(scope, usage) for scope, usage in counts if usage]
