"""On Claude, through LiteLLM."""

import shop
from minisweagent.agents.default import DefaultAgent
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models import get_model


class Agent(DefaultAgent):
    def query(self):
        self.messages[0]["content"] = shop.instructions()
        return super().query()


agent = Agent(
    get_model("anthropic/claude-sonnet-4-6", {"cost_tracking": "ignore_errors"}),
    LocalEnvironment(),
    system_template=shop.instructions(),
    instance_template="{{task}}",
)
print(agent.run("Where is parcel 1?")["submission"].strip())
