"""On Gemini, through google-genai's async client."""

import asyncio

import shop
from google.adk.agents import Agent
from google.adk.runners import InMemoryRunner

agent = Agent(
    name="desk",
    model="gemini-2.5-flash",
    instruction=lambda context: shop.instructions() * 2,
    tools=[shop.look_up],
)
events = asyncio.run(InMemoryRunner(agent).run_debug("Where is parcel 1?", quiet=True))
print(events[-1].content.parts[0].text)
