"""One call of a tool loop, on each API."""

import anthropic
import openai

from tests.support.llama import MODEL

RULES = "\n".join(f"Rule {n}: check bay {n * 7} before you answer." for n in range(55))
SCHEMA = {"type": "object", "properties": {"bay": {"type": "integer"}}}


def report(step):
    return " ".join(f"Bay {step} rack {rack} holds {step * rack} crates." for rack in range(6))


def call_messages(url, system, results):
    messages = [{"role": "user", "content": "Audit the warehouse."}]
    for step, result in results:
        use = {"type": "tool_use", "id": f"c{step}", "name": "look", "input": {"bay": step}}
        answer = {"type": "tool_result", "tool_use_id": f"c{step}", "content": result}
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [answer]}]
    with anthropic.Anthropic(base_url=url, api_key="unused") as client:
        client.messages.create(
            model=MODEL,
            max_tokens=1,
            cache_control={"type": "ephemeral"},
            tools=[{"name": "look", "input_schema": SCHEMA}],
            system=system,
            messages=messages,
        )


def call_chat(url, system, results):
    messages = [
        {"role": "system", "content": system},
        {"role": "user", "content": "Audit the warehouse."},
    ]
    for step, result in results:
        function = {"name": "look", "arguments": f'{{"bay": {step}}}'}
        call = {"id": f"c{step}", "type": "function", "function": function}
        messages += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": f"c{step}", "content": result},
        ]
    with openai.OpenAI(base_url=f"{url}/v1", api_key="unused") as client:
        client.chat.completions.create(
            model=MODEL,
            max_tokens=1,
            tools=[{"type": "function", "function": {"name": "look", "parameters": SCHEMA}}],
            messages=messages,
        )


def call_responses(url, system, results):
    items = [{"role": "user", "content": "Audit the warehouse."}]
    for step, result in results:
        call = {"call_id": f"c{step}", "name": "look", "arguments": f'{{"bay": {step}}}'}
        items += [
            {"type": "function_call", **call},
            {"type": "function_call_output", "call_id": f"c{step}", "output": result},
        ]
    with openai.OpenAI(base_url=f"{url}/v1", api_key="unused") as client:
        client.responses.create(
            model=MODEL,
            max_output_tokens=1,
            tools=[{"type": "function", "name": "look", "parameters": SCHEMA}],
            instructions=system,
            input=items,
        )


CALLS = {"messages": call_messages, "chat": call_chat, "responses": call_responses}
