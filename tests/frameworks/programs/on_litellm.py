"""Calls each route that is named on the command line, in every way. The prompt is the route."""

import asyncio
import os
import sys

import litellm

URL = os.environ["ANTHROPIC_BASE_URL"]
BASES = {"anthropic": URL, "bedrock": URL, "gemini": f"{URL}/v1beta"}


async def main():
    for route in sys.argv[1:]:
        function, model = route.split()
        provider, prompt = model.partition("/")[0], [{"role": "user", "content": route}]
        request = {"input" if function == "responses" else "messages": prompt, "model": model}
        request["api_base"] = BASES.get(provider, f"{URL}/v1")
        if provider != "bedrock":
            request["api_key"] = "unused"
        if function == "messages":
            request["max_tokens"] = 64
            await litellm.anthropic.messages.acreate(**request)
            async for _ in await litellm.anthropic.messages.acreate(**request, stream=True):
                pass
            continue
        usage = {"stream_options": {"include_usage": True}} if function == "completion" else {}
        call, async_call = getattr(litellm, function), getattr(litellm, f"a{function}")
        call(**request)
        list(call(**request, **usage, stream=True))
        await async_call(**request)
        async for _ in await async_call(**request, **usage, stream=True):
            pass


asyncio.run(main())
