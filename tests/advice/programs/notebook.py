"""Runs a notebook's cells in a kernel, and prints what the last two showed."""

import json

from jupyter_client import KernelManager

SETUP = """\
from otel_prefixcache.testing import PrefixGuard, SimulatedProvider
client, guard = SimulatedProvider().anthropic(), PrefixGuard().start()
RULES = "Answer questions about our handbook, and nothing else. " * 200
"""
PROMPT = """\
def prompt(turn):
    return f"Time now: 09:1{turn}. {RULES}"
"""
AGENT = """\
history = []
for turn in range(6):
    history.append({"role": "user", "content": f"Question {turn}"})
    if turn > 3:
        del history[:4]
    reply = client.messages.create(
        model="claude-sonnet-4-6", max_tokens=9, system=prompt(turn), messages=history,
        cache_control={"type": "ephemeral"},
    )
    history.append({"role": "assistant", "content": reply.content[0].text})
"""


def shown_by(cell):
    shown = []

    def keep(message):
        content = message["content"]
        shown.append(content.get("text") or content.get("evalue") or "")

    kernel.execute_interactive(cell, output_hook=keep, timeout=120)
    return "".join(shown)


manager = KernelManager(ip="127.0.0.1")
manager.start_kernel()
try:
    kernel = manager.client()
    kernel.start_channels()
    kernel.wait_for_ready(timeout=120)
    cells = SETUP, PROMPT, PROMPT, AGENT, "guard", "guard.assert_stable()"  # one is run again
    print(json.dumps([shown_by(cell) for cell in cells][-2:]))
finally:
    manager.shutdown_kernel(now=True)
