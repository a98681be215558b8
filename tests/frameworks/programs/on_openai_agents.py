import os
from importlib.metadata import entry_points

import agents
import shop
from agents import Agent, ModelSettings, Runner, function_tool, set_default_openai_api

if os.environ.get("SHOP_OWN_SPANS"):
    # Tracing goes on only once the exporter that sends it to OpenAI is gone.
    agents.set_trace_processors([])
    agents.set_tracing_disabled(False)
    [peer] = entry_points(group="opentelemetry_instrumentor", name="openai_agents")
    peer.load()().instrument()
set_default_openai_api("chat_completions" if shop.API == "chat" else "responses")
agent = Agent(
    name="desk",
    model=shop.MODEL,
    instructions=lambda context, agent: shop.instructions(),
    tools=[function_tool(shop.look_up)],
    model_settings=ModelSettings(include_usage=True),
)


async def ask(history, question, streamed):
    items = [*history, {"role": "user", "content": question}]
    if streamed:
        result = Runner.run_streamed(agent, items)
        async for _ in result.stream_events():
            pass
    else:
        result = await Runner.run(agent, items)
    return result.final_output, result.to_input_list()


shop.serve(ask)
