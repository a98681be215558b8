"""Small agents on boto3 and google-genai, whose traffic goes straight to an engine."""

from datetime import datetime, timedelta

from otel_prefixcache.engine.core import Engine
from otel_prefixcache.model.exchange import Exchange
from otel_prefixcache.testing.simulator import ScriptedReply, SimulatedProvider, ToolCall
from otel_prefixcache.wire import reply_reader, urls

SONNET = "us.anthropic.claude-sonnet-4-6"
FLASH = "gemini-2.5-flash"
POINT = {"cachePoint": {"type": "default"}}
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
TOOLS = ("read_the_file", "write_the_file", "search")


def prose(topic, tokens):
    return "".join(
        f"{topic} note {n:04d}: keep it tidy. "[-32:].rjust(32) for n in range(tokens // 8)
    )


def stamp(turn):
    return f"It is {datetime(2027, 1, 2, 9) + timedelta(seconds=61 * turn)}.\n"


class Watched(SimulatedProvider):
    """Keeps the turn that an engine makes of each call. Two replies in three call a tool."""

    def __init__(self, thinking="", **options):
        super().__init__(reply=self._step_reply, **options)
        self.turns, self.exchanges, self._engine, self._thinking = [], [], Engine(), thinking

    def _step_reply(self, _):
        number = len(self.turns)
        if number % 3 == 2:
            return ScriptedReply(f"Step {number} is done, and all is well.", (), self._thinking)
        return ScriptedReply("", [ToolCall(TOOLS[0], {"path": f"{number}.py"})], self._thinking)

    def _answer(self, request):
        answer, started = super()._answer(request), self.clock.now()
        if target := urls.recognise(request.path):
            target = target.for_body(request._content)
            reader = reply_reader(target.api, b"", target.streamed, self.clock.now)
            for _, chunk in answer.chunks:
                reader.feed(chunk)
            exchange = Exchange(
                api=target.api,
                server=target.server,
                route=target.route,
                request=request._content,
                reply=reader.finish(),
                started=started,
                answered=started,
            )
            assert not reader.unreadable
            self.exchanges.append(exchange)
            self.turns.append(self._engine.turn(exchange))
        return answer

    def column(self, name):
        return [getattr(turn.verdict, name) for turn in self.turns]

    @property
    def misses(self):
        return {(miss.cause, miss.path) for miss in self.column("miss") if miss}


def run_converse(provider, change=None, *, model=SONNET, turns=8, stream=False, system_tokens=5000):
    """`change` gets each turn's number and arguments, and may edit them."""
    client, history = provider.bedrock(), [{"role": "user", "content": [{"text": "Tidy up."}]}]
    for turn in range(turns):
        specs = [{"name": name, "inputSchema": {"json": SCHEMA}} for name in TOOLS]
        request = {
            "modelId": model,
            "toolConfig": {"tools": [{"toolSpec": spec} for spec in specs]},
            "system": [{"text": prose("rule", system_tokens)}, POINT],
            "messages": [message | {"content": list(message["content"])} for message in history],
        }
        request["messages"][-1]["content"].append(POINT)
        if change:
            change(turn, request)
        if stream:
            content = _gathered(client.converse_stream(**request)["stream"], provider)
        else:
            content = client.converse(**request)["output"]["message"]["content"]
        answer = {"text": prose(f"turn {turn}", 600)}
        if use := content[-1].get("toolUse"):
            answer = {"toolResult": {"toolUseId": use["toolUseId"], "content": [answer]}}
        history += [
            {"role": "assistant", "content": content},
            {"role": "user", "content": [answer]},
        ]
    return provider


def _gathered(events, provider):
    text = ""
    for event in list(events):
        if use := event.get("contentBlockStart", {}).get("start", {}).get("toolUse"):
            return [{"toolUse": use | {"input": {"path": f"{len(provider.turns) - 1}.py"}}}]
        text += event.get("contentBlockDelta", {}).get("delta", {}).get("text", "")
    return [{"text": text}]


def run_gemini(
    provider, change=None, *, model=FLASH, turns=8, stream=False, system_tokens=5000, **options
):
    """`change` gets each turn's number and arguments, and the client."""
    client = provider.gemini(**options)
    history = [{"role": "user", "parts": [{"text": "Tidy up."}]}]
    for turn in range(turns):
        declared = [{"name": name, "parameters_json_schema": SCHEMA} for name in TOOLS]
        config = {
            "system_instruction": prose("rule", system_tokens),
            "tools": [{"function_declarations": declared}],
        }
        request = {"model": model, "contents": list(history), "config": config}
        if change:
            change(turn, request, client)
        if stream:
            chunks = list(client.models.generate_content_stream(**request))
        else:
            chunks = [client.models.generate_content(**request)]
        parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
        answer = {"text": prose(f"turn {turn}", 1500)}
        if any(part.function_call for part in parts):
            answer = {"function_response": {"name": TOOLS[0], "response": answer}}
        history += [{"role": "model", "parts": parts}, {"role": "user", "parts": [answer]}]
    return provider


def run_interactions(provider, system, *, stored, stream=False, turns=8):
    """`system` gives each turn's instructions. With `stored`, the server keeps the history."""
    client, previous = provider.gemini(), {}
    steps = [{"type": "user_input", "content": [{"type": "text", "text": "Tidy up."}]}]
    for turn in range(turns):
        provider.script(said := f"Step {turn} is done, and all is well.")
        request = {"model": FLASH, "system_instruction": system(turn), "input": steps, **previous}
        reply = client.interactions.create(**request, stream=stream)
        reply = list(reply)[-1].interaction if stream else reply
        asked = {"type": "user_input", "content": [{"type": "text", "text": prose(turn, 1500)}]}
        if stored:
            steps, previous = [asked], {"previous_interaction_id": reply.id}
        else:
            steps = [
                *steps,
                {"type": "model_output", "content": [{"type": "text", "text": said}]},
                asked,
            ]
    return provider
