"""What the agents share: a support desk with two customers, who take turns to ask."""

import asyncio
import os
from datetime import UTC, datetime

API = os.environ.get("SHOP_API", "messages")
MODEL = {"messages": "claude-sonnet-4-6", "chat": "gpt-4.1", "responses": "gpt-5.6"}[API]
POLICY = " ".join(f"Rule {n}: refund order class {n * 37} within {n} days." for n in range(150))


def instructions():
    now = f"It is {datetime.now(UTC).isoformat()}. " if os.environ.get("SHOP_CLOCK") else ""
    return f"You work at a support desk. {now}{POLICY}"


def look_up(order: str, detail: int) -> dict:
    """Find an order.

    Args:
        order: The order's number.
        detail: How much to say.
    """
    return {"order": order, "events": [f"Zürich depot, scan {n} of {order}" for n in range(detail)]}


def serve(ask):
    """`ask(history, question, streamed)` returns the answer and the new history."""

    async def main():
        histories = {"Ada": [], "Bob": []}
        for number in range(3):
            for name, history in histories.items():
                question = f"I am {name}. Where is parcel {number}?"
                answer, histories[name] = await ask(history, question, name == "Bob")
                print(answer)

    asyncio.run(main())
