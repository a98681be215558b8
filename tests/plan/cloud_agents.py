"""The scripted agent on Bedrock's Converse and on Gemini's two APIs, through their own SDKs."""

import random
from functools import lru_cache

from tests.support.agents import Agent, Flavour, Message, prose

CONVERSE = Flavour("converse", "us.anthropic.claude-sonnet-4-6", "anthropic")
GEMINI = [Flavour(api, "gemini-2.5-flash", "steps") for api in ("generate_content", "interactions")]
CLOUDS = [CONVERSE, *GEMINI]


class CloudAgent(Agent):
    def start(self):
        self.turns += 1
        if self.has_tail:
            self.tail = Message("user", prose(random.Random(self.turns), 500))
        (system, marked), *messages = self._messages()
        client = _client(self.provider, self.flavour == CONVERSE)
        return getattr(self, f"_{self.flavour.api}")(client, system.text, marked, messages)

    def _converse(self, client, system, marked, messages):
        point = {"cachePoint": self.marker | {"type": "default"}}
        joined = []
        for message, ends_in_point in messages:
            content = [{"text": message.text}] * bool(message.text)
            if message.role == "tool":
                content = [{"toolResult": {"toolUseId": message.call_id, "content": content}}]
            elif message.call_id:
                use = {"toolUseId": message.call_id, "name": "tool_a", "input": message.arguments}
                content.append({"toolUse": use})
            role = "assistant" if message.role == "assistant" else "user"
            if not joined or joined[-1]["role"] != role:
                joined.append({"role": role, "content": []})
            joined[-1]["content"] += content + [point] * ends_in_point
        specs = [
            {
                "name": t["name"],
                "description": t["description"],
                "inputSchema": {"json": t["schema"]},
            }
            for t in self.tools
        ]
        return client.converse(
            modelId=self.model,
            toolConfig={"tools": [{"toolSpec": spec} for spec in specs]},
            system=[{"text": system}] + [point] * marked,
            messages=joined,
        )

    def _generate_content(self, client, system, _, messages):
        contents = []
        for message, _ in messages:
            parts = [{"text": message.text}] * bool(message.text)
            if message.role == "tool":
                parts = [{"function_response": {"name": "tool_a", "response": parts[0]}}]
            elif message.call_id:
                parts.append({"function_call": {"name": "tool_a", "args": message.arguments}})
            role = "model" if message.role == "assistant" else "user"
            contents.append({"role": role, "parts": parts})
        tools = [{"function_declarations": self._declared("parameters_json_schema")}]
        config = {"system_instruction": system, "tools": tools}
        return client.models.generate_content(model=self.model, contents=contents, config=config)

    def _interactions(self, client, system, _, messages):
        steps = []
        for message, _ in messages:
            if message.role == "tool":
                result = {"call_id": message.call_id, "name": "tool_a", "result": message.text}
                steps.append({"type": "function_result"} | result)
            elif message.text:
                kind = "model_output" if message.role == "assistant" else "user_input"
                steps.append({"type": kind, "content": [{"type": "text", "text": message.text}]})
            if message.role == "assistant" and message.call_id:
                call = {"id": message.call_id, "name": "tool_a", "arguments": message.arguments}
                steps.append({"type": "function_call"} | call)
        tools = [{"type": "function"} | tool for tool in self._declared("parameters")]
        return client.interactions.create(
            model=self.model, system_instruction=system, tools=tools, input=steps, store=False
        )

    def _declared(self, schema):
        return [
            {"name": tool["name"], "description": tool["description"], schema: tool["schema"]}
            for tool in self.tools
        ]


@lru_cache(maxsize=2)
def _client(provider, is_bedrock):
    return provider.bedrock() if is_bedrock else provider.gemini()
