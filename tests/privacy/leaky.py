"""An agent with a secret in every place, each of which changes in turn and breaks the cache.

Run as a program, it reads the secret from the environment, so that its source does not hold it.
"""

import contextlib
import json
import os

from otel_prefixcache.testing import Failure, SimulatedProvider

APIS = ["messages", "chat", "responses"]
REQUIRED = {"model", "max_tokens", "messages", "input"}  # Old SDKs lack some of the others.
PLACES = [
    *("system", "question", "tool_name", "description", "schema_key", "argument", "argument_key"),
    *("result", "result_key", "image_url", "output_key", "cache_key", "header", "url", "extra_key"),
]


def request(api, at):
    """`at` holds the text for each place."""
    system = f"{at['system']} {'Be careful and brief. ' * 300}"
    schema = {"type": "object", "properties": {at["schema_key"]: {"type": "string"}}}
    tool = {"name": at["tool_name"], "description": at["description"]}
    arguments = {at["argument_key"]: {"nested": at["argument"]}}
    result = json.dumps({at["result_key"]: at["result"], "rows": "many " * 400})
    image = f"https://files.invalid/{at['image_url']}.png"
    output = {"type": "json_schema", "schema": {"properties": {at["output_key"]: {}}}}
    question = {"role": "user", "content": at["question"]}
    closing = [{"role": "assistant", "content": "Found."}, {"role": "user", "content": "Thanks."}]
    extra = {"note": {at["extra_key"]: 1}, at["extra_key"]: 1}
    if api == "messages":
        use = {"type": "tool_use", "id": "call_0123456789", "name": "find", "input": arguments}
        answer = {"type": "tool_result", "tool_use_id": use["id"], "content": result}
        picture = {"type": "image", "source": {"type": "url", "url": image}} | extra
        turns = [
            {"role": "assistant", "content": [use]},
            {"role": "user", "content": [answer, picture]},
        ]
        return {
            "model": "claude-sonnet-4-6",
            "max_tokens": 64,
            "cache_control": {"type": "ephemeral"},
            "system": system,
            "tools": [tool | {"input_schema": schema}],
            "messages": [question, *turns, *closing],
            "output_config": {"format": output},
        }
    call = {"name": "find", "arguments": json.dumps(arguments)}
    common = {"model": "gpt-5.6", "prompt_cache_key": at["cache_key"]}
    if api == "chat":
        calls = [{"id": "call_0123456789", "type": "function", "function": call}]
        picture = {"type": "image_url", "image_url": {"url": image}} | extra
        turns = [
            {"role": "assistant", "tool_calls": calls},
            {"role": "tool", "tool_call_id": "call_0123456789", "content": result},
            {"role": "user", "content": [picture]},
        ]
        return common | {
            "tools": [{"type": "function", "function": tool | {"parameters": schema}}],
            "messages": [{"role": "system", "content": system}, question, *turns, *closing],
            "response_format": output,
        }
    turns = [
        {"type": "function_call", "call_id": "call_0123456789"} | call,
        {"type": "function_call_output", "call_id": "call_0123456789", "output": result},
        {"role": "user", "content": [{"type": "input_image", "image_url": image} | extra]},
    ]
    return common | {
        "instructions": system,
        "tools": [{"type": "function", "parameters": schema} | tool],
        "input": [question, *turns, *closing],
        "text": {"format": output},
    }


def run(api, secret):
    """Returns the number of calls."""
    provider = SimulatedProvider(reply=lambda body: f"You said {secret}.")
    at = {place: f"{secret}_{place}" for place in PLACES}

    def send(turns, **options):
        provider.evict()
        url = f"http://user:{secret}@127.0.0.1:9/{at['url']}/v1"
        client = (provider.anthropic if api == "messages" else provider.openai)(
            base_url=url,
            api_key=secret,
            default_headers=dict.fromkeys(("x-tenant", "anthropic-beta"), at["header"]),
            default_query={"token": secret},
        )
        body = request(api, at)
        for turn in range(turns):
            body["input" if api == "responses" else "messages"] += [
                {"role": "assistant", "content": f"You said {secret}."},
                {"role": "user", "content": f"Go on to step {turn} of {secret}."},
            ]
        endpoint = client.chat.completions if api == "chat" else getattr(client, api)
        named = {name: body.pop(name) for name in REQUIRED & body.keys()}
        reply = endpoint.create(**named, extra_body=body, **options)
        if options:
            list(reply)

    send(0)
    for turns, place in enumerate(PLACES, 1):
        at[place] = f"{place}_{secret}_changed"
        send(turns)
    send(turns + 1, stream=True)
    for message in (f"Invalid value: '{secret}'", secret):
        provider.script(Failure(400, message))
        with contextlib.suppress(Exception):
            send(0)
    return len(PLACES) + 4


if __name__ == "__main__":
    for each in APIS:
        run(each, os.environ["SECRET"])
