"""On Bedrock's Converse, through boto3."""

import shop
from strands import Agent, tool
from strands.models import BedrockModel, CacheConfig

model = BedrockModel(
    model_id="us.anthropic.claude-sonnet-4-6", cache_config=CacheConfig(strategy="auto")
)
agent = Agent(model, tools=[tool(shop.look_up)], callback_handler=None)
for number in range(2):
    agent.system_prompt = shop.instructions()
    answer = agent(f"Where is parcel {number}?")
print(str(answer).strip())
