import shop
from langchain.agents import create_agent
from langchain.agents.middleware import dynamic_prompt
from langchain_anthropic import ChatAnthropic
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_openai import ChatOpenAI


@dynamic_prompt
def instructions(request):
    return shop.instructions()


if shop.API == "messages":
    model, caching = ChatAnthropic(model=shop.MODEL), [AnthropicPromptCachingMiddleware()]
else:
    responses = shop.API == "responses"
    model = ChatOpenAI(model=shop.MODEL, use_responses_api=responses, stream_usage=True)
    caching = []
agent = create_agent(model, [shop.look_up], middleware=[instructions, *caching])


async def ask(history, question, streamed):
    state = {"messages": [*history, {"role": "user", "content": question}]}
    if streamed:
        steps = [step async for step in agent.astream(state, stream_mode=["messages", "values"])]
        state = [value for mode, value in steps if mode == "values"][-1]
    else:
        state = agent.invoke(state)
    return state["messages"][-1].text, state["messages"]


shop.serve(ask)
