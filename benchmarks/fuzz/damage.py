"""Ways to damage a request, a reply or a file."""

import json
from typing import NamedTuple

DEEP = "\0deep"  # stands for nesting that Python's own encoder would refuse
ODD_VALUES = [
    *(None, True, 0, -1, 1.5, 2**64, 10**400, 1e308, float("nan"), float("inf")),
    *("", " ", "\0", "\ud83d", "é☃😀" * 40, "9" * 5000, '{"a": [1', "[" * 3000 + "]" * 3000),
    *('{"a": 1e999, "b": NaN}', '"usage":', "data: [DONE]\n\n", "2027-13-45T99:99:99Z"),
    *([], {}, [[]], [None], [{}], ["a", 1], {"type": []}, {"type": "text", "text": 1}, DEEP),
]
# fmt: off
FIELDS = [
    "type", "role", "content", "text", "id", "name", "input", "output", "arguments", "function",
    "cache_control", "prompt_cache_breakpoint", "ttl", "model", "system", "instructions", "tools",
    "tool_choice", "tool_calls", "thinking", "thread", "previous_response_id", "conversation",
    "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "reasoning", "usage",
    "error", "status", "background", "iterations", "diagnostics", "context_management",
    "service_tier", "timings", "defer_loading", "call_id", "tool_call_id", "message", "response",
]
NEWER_FIELDS = [
    "cachePoint", "toolConfig", "toolUse", "toolResult", "reasoningContent", "metadata", "delta",
    "additionalModelRequestFields", "contents", "parts", "systemInstruction", "cachedContent",
    "functionCall", "functionResponse", "thoughtSignature", "generationConfig", "candidates",
    "usageMetadata", "previous_interaction_id", "system_instruction", "steps", "interaction",
]
# fmt: on
ODD_BYTES = [b'"', b"\\", b"{", b"]", b",", b"\n\n", b"\r", b"\xff", b"\0", b"data:", b"\\ud800"]


class Exchange(NamedTuple):
    path: str
    request: bytes
    reply: list[bytes]
    streamed: bool


def containers(value):
    if isinstance(value, dict | list):
        yield value
        for child in value.values() if isinstance(value, dict) else value:
            yield from containers(child)


def mutate_json(rng, data, fields):
    document = json.loads(data)
    nodes = list(containers(document))
    for node in rng.choices([document, *nodes, *nodes[-12:]], k=rng.choice([1, 1, 2, 5])):
        value = json.loads(json.dumps(rng.choice(ODD_VALUES if rng.random() < 0.8 else nodes)))
        keys, action = list(node if isinstance(node, dict) else range(len(node))), rng.random()
        if keys and action < 0.5:
            node[rng.choice(keys)] = value
        elif keys and action < 0.7:
            del node[rng.choice(keys)]
        elif isinstance(node, dict):
            node[rng.choice(fields)] = value
        else:
            node.insert(rng.randint(0, len(node)), value)
    text = json.dumps(document, separators=rng.choice([(",", ":"), (",", ":"), (", ", ": ")]))
    depth, (opening, closing) = rng.choice([200, 900, 20_000]), rng.choice(["[]", ('{"a":', "}")])
    return text.replace(json.dumps(DEEP), f"{opening * depth}0{closing * depth}").encode()


def mutate_bytes(rng, data):
    at = rng.randrange(len(data))
    rest = data[at + rng.choice([0, 1, 30]) :]
    return data[:at] + rng.choice([b"", rest, data, rng.choice(ODD_BYTES) + rest])


def mutate(rng, data, fields=FIELDS):
    """`data` is JSON, perhaps in a server-sent event. `fields` are the names that may be added."""
    prefix, brace, rest = data.partition(b"{")
    if not brace or rng.random() < 0.2:
        return mutate_bytes(rng, data)
    return prefix + mutate_json(rng, brace + rest, fields) + b"\n\n" * bool(prefix)


def damage(rng, exchange, mutate=mutate):
    part = rng.random()
    if part < 0.45:
        return exchange._replace(request=mutate(rng, exchange.request))
    if part < 0.75:
        chunks = list(exchange.reply)
        at = rng.choice([0, len(chunks) - 1, max(0, len(chunks) - 2), rng.randrange(len(chunks))])
        chunks[at] = mutate(rng, chunks[at])
        if rng.random() < 0.1:
            rng.shuffle(chunks)
        whole = b"".join(chunks)
        whole = whole[: rng.randint(0, len(whole))] if rng.random() < 0.15 else whole
        size = rng.choice([61, 1000, 100_000])
        return exchange._replace(reply=[whole[n : n + size] for n in range(0, len(whole), size)])
    return exchange
