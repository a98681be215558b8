import os

import shop
from pydantic_ai import Agent

PROVIDERS = {"messages": "anthropic", "chat": "openai-chat", "responses": "openai-responses"}

if os.environ.get("SHOP_OWN_SPANS"):
    Agent.instrument_all()
agent = Agent(
    f"{PROVIDERS[shop.API]}:{shop.MODEL}",
    instructions=shop.instructions,
    tools=[shop.look_up],
    model_settings={"anthropic_cache": True},
)


async def ask(history, question, streamed):
    if streamed:
        async with agent.run_stream_events(question, message_history=history) as events:
            result = [event async for event in events][-1].result
    else:
        result = await agent.run(question, message_history=history)
    return result.output, result.all_messages()


shop.serve(ask)
