"""Small inputs for the report, written without the code under test."""

import json

from otel_prefixcache.cli import commands

# A million tokens of each kind cost 10, 50, 1, 12.50 and 20 dollars.
PRICES = json.dumps(
    {
        "big": {
            "input": 10,
            "output": 50,
            "cache_read": 1,
            "cache_write": 12.5,
            "cache_write_long": 20,
        },
        "small": {
            "input": 1,
            "output": 5,
            "cache_read": 0.1,
            "cache_write": 1.25,
            "cache_write_long": 2,
        },
    }
)
READS = {
    "healthy": lambda turn, earlier: earlier,
    "flat_zero": lambda turn, earlier: 0,
    "sawtooth": lambda turn, earlier: 0 if turn % 3 == 1 else earlier,
    "steady_decline": lambda turn, earlier: 3000,
}


def log(pattern="healthy", session=None, turns=12):
    """Turn n has 4,000 + 1,000n input tokens, and waits 0.2 s plus 0.1 ms an uncached token."""
    lines = []
    for turn in range(1, turns + 1):
        total = 4000 + 1000 * turn
        cached = READS[pattern](turn, total - 1000) if turn > 1 else 0
        lines.append(
            {
                "session": pattern if session is None else session,
                "turn": turn,
                "ttft_s": round(0.2 + (total - cached) / 10_000, 3),
                "input_total": total,
                "cached": cached,
                "cache_hit_ratio": round(cached / total, 3),
            }
        )
    return lines


def span(session, turn, total, read, written=None, *, at=None, took=2, model="big", **more):
    """A span as a file exporter writes it. `miss__cause` is prefixcache.miss.cause."""
    attributes = {
        "gen_ai.request.model": model,
        "gen_ai.conversation.id": session,
        "prefixcache.session.id": session,
        "prefixcache.turn": turn,
        "prefixcache.tokens.input": total,
        "prefixcache.tokens.cache_read": read,
        "prefixcache.tokens.cache_creation": written,
        "prefixcache.outcome": "miss" if "miss__cause" in more else "hit" if read else "cold",
        "prefixcache.pattern": "undetermined",
    } | {f"prefixcache.{name.replace('__', '.')}": value for name, value in more.items()}
    return _span("chat", f"{session}{turn}{at}", turn * 10 if at is None else at, took, attributes)


def task(session, result):
    attributes = {"gen_ai.conversation.id": session, "prefixcache.task.result": result}
    return _span("prefixcache.task", f"{session}end", 9000, 0, attributes)


def _span(name, identity, at, took, attributes):
    kinds = {bool: "boolValue", int: "intValue", float: "doubleValue", str: "stringValue"}
    start = 1_800_000_000 + at
    return {
        "traceId": f"{abs(hash(identity)):032x}",
        "spanId": f"{abs(hash(identity)):016x}",
        "name": name,
        "startTimeUnixNano": str(int(start * 10**9)),
        "endTimeUnixNano": str(int((start + took) * 10**9)),
        "attributes": [
            {"key": key, "value": {kinds[type(v)]: str(v) if type(v) is int else v}}
            for key, v in attributes.items()
            if v is not None
        ],
    }


def export(*spans, scope="otel_prefixcache"):
    scoped = {"scope": {"name": scope}, "spans": list(spans)}
    return {"resourceSpans": [{"resource": {}, "scopeSpans": [scoped]}]}


def jsonl(values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


class Reporter:
    """Runs `report` in this process, on files made from text, bytes or lists of JSON values."""

    def __init__(self, folder, capsys):
        self.folder, self._capsys = folder, capsys

    def __call__(self, *contents, html=None, as_json=False, fail_on_miss=False):
        paths = [self.folder / f"turns{number}.jsonl" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            text = jsonl(content) if isinstance(content, list) else content
            path.write_bytes(text.encode() if isinstance(text, str) else text)
        self.code = commands.report(paths, html, as_json, fail_on_miss)
        self.out, self.err = self._capsys.readouterr()
        return self

    def json(self, *contents):
        assert self(*contents, as_json=True).code == 0, self.err
        return json.loads(self.out)

    def notes(self, *spans):
        return {note["kind"]: note for note in self.json([export(*spans)])["notes"]}
