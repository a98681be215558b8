import json

import shop
from anthropic import Anthropic, beta_tool

client = Anthropic()


@beta_tool
def look_up(order: str, detail: int) -> str:
    """Find an order."""
    return json.dumps(shop.look_up(order, detail))


async def ask(history, question, streamed):
    history = [*history, {"role": "user", "content": question}]
    runner = client.beta.messages.tool_runner(
        model=shop.MODEL,
        max_tokens=1024,
        system=shop.instructions(),
        tools=[look_up],
        messages=list(history),
        cache_control={"type": "ephemeral"},
        stream=streamed,
    )
    for step in runner:
        message = step.get_final_message() if streamed else step
        history.append(message.to_param())
        if results := runner.generate_tool_call_response():
            history.append(results)
    return message.content[-1].text, history


shop.serve(ask)
