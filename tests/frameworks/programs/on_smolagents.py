"""On Claude, through LiteLLM. It sets no cache marker unless the argument is "marked"."""

import sys

import shop
from smolagents import LiteLLMModel, ToolCallingAgent, tool

points = [{"location": "message", "index": -1}] if "marked" in sys.argv else None
model = LiteLLMModel("anthropic/claude-sonnet-4-6", cache_control_injection_points=points)
agent = ToolCallingAgent(
    [tool(shop.look_up)], model, instructions=shop.instructions(), verbosity_level=-1
)
print(agent.run("Where is parcel 1?"))
