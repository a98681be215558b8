import trial
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware  # noqa: F401
from langchain_aws import ChatBedrockConverse
from langchain_aws.middleware.prompt_caching import BedrockPromptCachingMiddleware  # noqa: F401


def converse(questions, cache_control=None, bedrock=False, **options):
    model, history = ChatAnthropic(model=trial.MODEL, max_tokens=99), [("system", trial.POLICY)]
    if bedrock:
        model = ChatBedrockConverse(model=trial.ON_BEDROCK)
    agent = create_agent(model, **options)
    for question in questions:
        history.append(("user", question))
        if cache_control:
            history.append(model.invoke(history, cache_control=cache_control))
        else:
            history = agent.invoke({"messages": history})["messages"]  # CALLS


trial.main(converse)
