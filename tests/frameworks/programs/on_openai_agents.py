import shop
from agents import Agent, ModelSettings, Runner, function_tool, set_default_openai_api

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
