"""Calls each route that is named on the command line, four ways. The prompt is the route."""

import asyncio
import os
import sys

import litellm


async def main():
    for route in sys.argv[1:]:
        function, model = route.split()
        prompt = [{"role": "user", "content": route}]
        request = {"input" if function == "responses" else "messages": prompt}
        request |= {"model": model, "api_key": "unused", "api_base": os.environ["OPENAI_BASE_URL"]}
        if model.startswith("anthropic/"):
            request["api_base"] = os.environ["ANTHROPIC_BASE_URL"]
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
