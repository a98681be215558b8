"""Writes transcripts as Claude Code does."""

import itertools

from tests.captures.recorders import EPOCH, iso

HEAD = 12_000  # tokens of tools and system prompt, which other sessions keep warm
_ids = itertools.count()


class Transcript:
    def __init__(self, session="s", lifetime="5m", **fields):
        self.rows = [{"type": "summary", "summary": "private words", "leafUuid": "x"}]
        self.fields = {"sessionId": session, "isSidechain": False} | fields
        self.now, self.size, self.last, self.lifetime = EPOCH, HEAD, None, lifetime
        self.model = "claude-sonnet-4-6"

    def row(self, kind, **fields):
        row = {"type": kind, "uuid": f"u{next(_ids)}", "parentUuid": self.last}
        self.rows.append(self.fields | row | {"timestamp": iso(self.now)} | fields)
        self.last = row["uuid"]

    def turn(self, read=None, wait=5, grows=3000, thinks=2):
        self.now += wait
        self.row("user", message={"role": "user", "content": "private words"})
        self.now += thinks
        read, self.size = self.size if read is None else read, self.size + grows
        usage = {
            "input_tokens": 0,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": self.size - read,
            "cache_creation": {f"ephemeral_{self.lifetime}_input_tokens": self.size - read},
        }
        message = {"id": f"msg_{next(_ids)}", "model": self.model, "content": []}
        for output in (3, 200):
            self.row("assistant", message=message | {"usage": usage | {"output_tokens": output}})
        return self

    def run(self, turns):
        for _ in range(turns):
            self.turn()
        return self
