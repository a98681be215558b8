"""A contender must not be cheap by being broken: every timed call's span is checked."""

from benchmarks.overhead.cells import CAUSES


def problems_of_any(spans, turn, contender):
    if len(spans) != 1:
        yield f"{len(spans)} spans for one call"
    elif (found := spans[0].attributes.get(contender.output_tokens)) != turn.usage.output:
        yield f"{contender.output_tokens} is {found}, not {turn.usage.output}"


def problems_of_ours(span, turn, session_id):
    """`session_id` is what the conversation's first turn was given, if this is a later one."""
    cell, usage = turn.cell, turn.usage
    found = {name.removeprefix("prefixcache."): value for name, value in span.attributes.items()}
    is_first = turn.number == 1
    if found.get("turn") != turn.in_session or not (is_first or found["session.id"] == session_id):
        yield "the session was lost"
    expected = {
        "tokens.input": usage.input,
        "tokens.cache_read": usage.read,
        "outcome": "miss" if cell.fault else "hit",
        "miss.cause": CAUSES.get(cell.fault),
    }
    for name, value in expected.items():
        if found.get(name) != value:
            yield f"{name} is {found.get(name)}, not {value}"
    messages = "hash.context" if is_first else "hash.history"
    for name in ("hash.system", messages, "cost.usd", *["ttft"] * cell.streamed):
        if name not in found:
            yield f"no {name}"
