"""A small streaming agent with two tools. It knows nothing about OpenTelemetry.

    opentelemetry-instrument python examples/agent.py --api messages
    opentelemetry-instrument python examples/agent.py --api chat --timestamp

The SDKs read their key and address from ANTHROPIC_API_KEY and ANTHROPIC_BASE_URL, or from
OPENAI_API_KEY and OPENAI_BASE_URL. `--timestamp` plants the classic cache-buster.
"""

import argparse
import json
from datetime import UTC, datetime

QUESTIONS = ["How many of part 7 are in stock?", "Where is part 12 kept?", "And part 30?"]
MAX_CALLS_PER_QUESTION = 3

# Providers cache nothing under about a thousand tokens, so the prompt carries a real catalogue.
PARTS = [
    f"{finish} {metal} {kind}"
    for kind in ("hex bolt", "wing nut", "spring washer", "wood screw", "blind rivet", "split pin")
    for metal in ("steel", "brass", "copper", "aluminium")
    for finish in ("plain", "polished", "black", "heavy-duty", "fine-thread")
]
CATALOGUE = "\n".join(f"Part {number}: {name}" for number, name in enumerate(PARTS, 1))
INSTRUCTIONS = f"You run a hardware store's stockroom. Use the tools; be brief.\n\n{CATALOGUE}"

TOOLS = {
    "count_stock": "Count the units of a part that are in stock.",
    "find_shelf": "Find the shelf that a part is kept on.",
}
SCHEMA = {"type": "object", "properties": {"part": {"type": "integer"}}, "required": ["part"]}


def run_tool(name, arguments):
    part = arguments.get("part")
    if part not in range(1, len(PARTS) + 1):
        return "There is no such part."
    return f"{part * 37 % 200} units" if name == "count_stock" else f"Shelf {part % 9 + 1}"


def show(text):
    print(text, end="", flush=True)


class MessagesAgent:
    default_model = "claude-sonnet-5-5"

    def __init__(self, model, max_tokens):
        import anthropic

        self.client = anthropic.Anthropic()
        self.options = {
            "model": model,
            "max_tokens": max_tokens,
            "cache_control": {"type": "ephemeral"},
            "tools": [
                {"name": name, "description": about, "input_schema": SCHEMA}
                for name, about in TOOLS.items()
            ],
        }

    def step(self, system, history):
        """Make one model call, run its tools and extend the history. True if it used a tool."""
        with self.client.messages.stream(system=system, messages=history, **self.options) as stream:
            for text in stream.text_stream:
                show(text)
            content = stream.get_final_message().content
        history.append({"role": "assistant", "content": content})
        results = [
            {"type": "tool_result", "tool_use_id": use.id, "content": run_tool(use.name, use.input)}
            for use in content
            if use.type == "tool_use"
        ]
        if results:
            history.append({"role": "user", "content": results})
        return bool(results)


class ChatAgent:
    default_model = "gpt-5.5"

    def __init__(self, model, max_tokens):
        import openai

        self.client = openai.OpenAI()
        self.options = {
            "model": model,
            "max_completion_tokens": max_tokens,
            "stream_options": {"include_usage": True},
            "tools": [
                {
                    "type": "function",
                    "function": {"name": name, "description": about, "parameters": SCHEMA},
                }
                for name, about in TOOLS.items()
            ],
        }

    def step(self, system, history):
        messages = [{"role": "system", "content": system}, *history]
        with self.client.chat.completions.stream(messages=messages, **self.options) as stream:
            for event in stream:
                if event.type == "content.delta":
                    show(event.delta)
            message = stream.current_completion_snapshot.choices[0].message
        calls = message.tool_calls or []
        reply = {"role": "assistant", "content": message.content}
        if calls:
            fields = {"id": True, "type": True, "function": {"name", "arguments"}}
            reply["tool_calls"] = [call.model_dump(include=fields) for call in calls]
        history.append(reply)
        for call in calls:
            result = run_tool(call.function.name, json.loads(call.function.arguments))
            history.append({"role": "tool", "tool_call_id": call.id, "content": result})
        return bool(calls)


class ResponsesAgent:
    default_model = "gpt-5.5"

    def __init__(self, model, max_tokens):
        import openai

        self.client = openai.OpenAI()
        self.options = {
            "model": model,
            "max_output_tokens": max_tokens,
            "stream": True,
            "tools": [
                {"type": "function", "name": name, "description": about, "parameters": SCHEMA}
                for name, about in TOOLS.items()
            ],
        }

    def step(self, system, history):
        output = []
        for event in self.client.responses.create(
            instructions=system, input=history, **self.options
        ):
            if event.type == "response.output_text.delta":
                show(event.delta)
            elif event.type == "response.output_item.done":
                output.append(event.item)
        history.extend(item.to_dict() for item in output)
        calls = [item for item in output if item.type == "function_call"]
        for call in calls:
            result = run_tool(call.name, json.loads(call.arguments))
            history.append(
                {"type": "function_call_output", "call_id": call.call_id, "output": result}
            )
        return bool(calls)


AGENTS = {"messages": MessagesAgent, "chat": ChatAgent, "responses": ResponsesAgent}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("questions", nargs="*", default=QUESTIONS)
    parser.add_argument("--api", choices=AGENTS, default="messages")
    parser.add_argument("--model")
    parser.add_argument("--max-tokens", type=int, default=1024)
    parser.add_argument("--timestamp", action="store_true", help="open the prompt with the time")
    args = parser.parse_args()

    kind = AGENTS[args.api]
    agent = kind(args.model or kind.default_model, args.max_tokens)
    history = []
    for question in args.questions:
        print(f"\n> {question}")
        history.append({"role": "user", "content": question})
        for _ in range(MAX_CALLS_PER_QUESTION):
            now = f"Current time: {datetime.now(UTC).isoformat()}\n" if args.timestamp else ""
            if not agent.step(now + INSTRUCTIONS, history):
                break
        print()


if __name__ == "__main__":
    main()
