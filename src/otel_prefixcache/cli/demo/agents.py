"""Four small agents, one for each pattern. Three of them have common mistakes."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from otel_prefixcache.testing import SimulatedProvider

TURNS = 12
CLAUDE, GPT = "claude-sonnet-5-5", "gpt-5.5"
TOOLS = [
    {"name": name, "description": about, "input_schema": {"type": "object"}}
    for name, about in [("read_file", "Read a file."), ("run_tests", "Run the test suite.")]
]
Message = dict[str, Any]


def handbook(job: str) -> str:
    return f"You {job} for a Python service. Follow the team's handbook.\n" + "\n".join(
        f"Rule {number}: as you {job}, keep module_{number} small and tested."
        for number in range(1, 301)
    )


def step(task: str, turn: int) -> Message:
    output = "\n".join(f"tests/test_{task}_{turn}.py::case_{n} passed" for n in range(90))
    return {"role": "user", "content": f"Step {turn} of the {task} task. Test output:\n{output}"}


def ask_claude(client: Any, system: str, messages: list[Message]) -> Message:
    with client.messages.stream(
        model=CLAUDE,
        max_tokens=1024,
        tools=TOOLS,
        system=system,
        messages=messages,
        cache_control={"type": "ephemeral"},
    ) as stream:
        return {"role": "assistant", "content": stream.get_final_text()}


def append_only(provider: SimulatedProvider) -> None:
    """Never changes what it has sent."""
    client, history = provider.anthropic(), []
    for turn in range(1, TURNS + 1):
        history.append(step("review", turn))
        history.append(ask_claude(client, handbook("review code"), history))
        provider.clock.advance(8)


def clock_in_prompt(provider: SimulatedProvider) -> None:
    """Tells the model the time, at the very top of the prompt, and shortens old test output."""
    client, history = provider.anthropic(), []
    started, rules = datetime.now(), handbook("fix bugs")
    for turn in range(1, TURNS + 1):
        now = started + timedelta(seconds=provider.clock.now())
        system = f"Current time: {now:%Y-%m-%d %H:%M:%S}\n{rules}"
        history.append(step("bugfix", turn))
        for old in history[2:-6:2]:
            old["content"] = old["content"][:200] + " [truncated]"
        history.append(ask_claude(client, system, history))
        provider.clock.advance(8)


def slow_builds(provider: SimulatedProvider) -> None:
    """Waits seven minutes for a build on every third turn. The cache lasts five."""
    client, history = provider.anthropic(), []
    for turn in range(1, TURNS + 1):
        history.append(step("release", turn))
        history.append(ask_claude(client, handbook("cut releases"), history))
        provider.clock.advance(420 if turn % 3 == 0 else 8)


def edited_context(provider: SimulatedProvider) -> None:
    """Keeps a progress line up to date in its first message, instead of appending one."""
    client, history = provider.openai(), []
    for turn in range(1, TURNS + 1):
        history.append(step("migration", turn))
        plan = f"Migrate the database. Steps done so far: {turn - 1}"
        stream = client.chat.completions.create(
            model=GPT,
            messages=[
                {"role": "system", "content": handbook("migrate data")},
                {"role": "user", "content": plan},
                *history,
            ],
            stream=True,
            stream_options={"include_usage": True},
        )
        reply = "".join(choice.delta.content or "" for chunk in stream for choice in chunk.choices)
        history.append({"role": "assistant", "content": reply})
        provider.clock.advance(8)


AGENTS: dict[str, Callable[[SimulatedProvider], None]] = {
    "append-only": append_only,
    "clock-in-prompt": clock_in_prompt,
    "slow-builds": slow_builds,
    "edited-context": edited_context,
}
