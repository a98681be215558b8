import asyncio

import trial
from strands import Agent
from strands.agent.conversation_manager import SummarizingConversationManager  # noqa: F401
from strands.models import BedrockModel, CacheConfig  # noqa: F401
from strands.models.anthropic import AnthropicModel

# Each call has its own event loop, so a kept connection would fail, and the call be sent again.
CLIENT = {"default_headers": {"Connection": "close"}}


def converse(questions, conversation_manager=None, awaited=False, bedrock=False, **options):
    if bedrock:
        model = BedrockModel(model_id=trial.ON_BEDROCK, **options)
    else:
        model = AnthropicModel(model_id=trial.MODEL, max_tokens=99, client_args=CLIENT, **options)
    agent = Agent(
        model,
        system_prompt=trial.POLICY,
        conversation_manager=conversation_manager,
        callback_handler=None,
    )

    async def ask(question):
        await agent.invoke_async(question)  # CALLS

    for question in questions:
        if awaited:
            asyncio.run(ask(question))
        else:
            agent(question)  # CALLS


trial.main(converse)
