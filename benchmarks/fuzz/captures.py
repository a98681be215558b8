"""Damaged capture files, in every recorder's format and every dialect.

Each must give a report, in the terminal and as JSON, or be refused with a message.
"""

import gzip
import io
import json
import random
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.fuzz import dialects
from benchmarks.fuzz.damage import FIELDS, damage, mutate_bytes, mutate_json
from benchmarks.fuzz.libraries import mutate_any
from otel_prefixcache.cli.output import console_on
from otel_prefixcache.logs import readers
from otel_prefixcache.logs.files import BadInput
from otel_prefixcache.report import terminal
from otel_prefixcache.report.summary import summarise
from otel_prefixcache.settings import Settings
from tests.captures import recorders
from tests.captures.transcripts import Transcript
from tests.report.samples import jsonl

# fmt: off
_FILE_FIELDS = [
    "request", "body", "body_raw", "parsed_body", "base64_string", "string", "encoding", "headers",
    "url", "uri", "method", "status_code", "timestamp", "duration", "duration_ms", "recorded_at",
    "time", "timings", "sessionId", "parentUuid", "uuid", "isSidechain", "agentId", "subtype",
]
# fmt: on
_FILES_PER_SEED = 5


def _calls(rng):
    """Text only, since the recorders here write no other kind of body."""
    turns = rng.choice([c for c in dialects.conversations() if not dialects.is_binary(c[0])])
    for number, turn in enumerate(damage(rng, turn, mutate_any) for turn in turns):
        bodies = (data.decode(errors="replace") for data in (turn.request, b"".join(turn.reply)))
        url = f"https://api.example.test{turn.path}"
        yield recorders.Call(url, *bodies, started=recorders.EPOCH + number)


def _written(rng):
    if rng.random() < 0.2:
        return jsonl(Transcript().run(3).turn(read=0).run(2).rows).encode()
    while True:
        try:
            return rng.choice(recorders.FORMATS)(list(_calls(rng))).encode()
        except (ValueError, RecursionError, TypeError):
            continue  # a recorder that parses its bodies cannot write these


def _damaged(rng, data):
    """The file's own structure: the whole document, or one of its lines."""
    if rng.random() < 0.25:
        return mutate_bytes(rng, data)
    fields = FIELDS + _FILE_FIELDS * 3
    if not data.startswith(b"{"):
        lines = data.splitlines(keepends=True)
        at = rng.choice([n for n, line in enumerate(lines) if b":" in line[:40]])
        value = rng.choice([None, [], {}, -1, 1e308, True, "", [None], {"string": 1}])
        lines[at] = lines[at].partition(b":")[0] + f": {json.dumps(value)}\n".encode()
        return b"".join(lines)
    parts = [data] if data.startswith(b"{\n") else data.splitlines()
    at = rng.randrange(len(parts))
    with suppress(RecursionError):  # then it holds a body that is damaged enough
        parts[at] = mutate_json(rng, parts[at], fields)
    return b"\n".join(parts) + b"\n"


def _outcome(path):
    settings = Settings.load(strict=True)
    try:
        summary = summarise(readers.read([path], None, settings), settings)
    except BadInput:
        return "refused"
    terminal.show(summary, console_on(io.StringIO()))
    list(summary.json_pieces())
    return "read"


def check(seed):
    """Returns how many files were read, and how many refused."""
    rng, outcomes = random.Random(seed), Counter()
    with TemporaryDirectory() as folder:
        for _ in range(_FILES_PER_SEED):
            data = _written(rng)
            data = _damaged(rng, data) if rng.random() < 0.7 else data
            if rng.random() < 0.1:
                data = mutate_bytes(rng, gzip.compress(data, mtime=0))
            path = Path(folder, "capture")
            path.write_bytes(data)
            outcomes[_outcome(path)] += 1
    return outcomes
