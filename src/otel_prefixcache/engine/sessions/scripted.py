"""Assistant messages that the program wrote itself, and that answered no call."""

from otel_prefixcache.engine.diff.blocks import count_replies, reply_start
from otel_prefixcache.model.prompt import ASSISTANT, TEXT, Prompt


def greeting_end(prompt: Prompt) -> int:
    """Just after the assistant's text ahead of any question, or the opening if there is none."""
    if prompt.first_reply != prompt.opening:
        return prompt.opening
    stop = prompt.end - len(prompt.roles[prompt.opening :].lstrip(bytes([ASSISTANT])))
    return stop if _is_text(prompt, prompt.opening, stop) else prompt.opening


def prefill_start(prompt: Prompt) -> int:
    """Where the text begins that the model is to continue, or the end if there is none."""
    if prompt.open_end < prompt.end:
        return prompt.end
    start = reply_start(prompt, prompt.end)
    return start if _is_text(prompt, start, prompt.end) else prompt.end


def answered_calls(prompt: Prompt) -> int:
    """How many earlier calls a history implies."""
    return max(
        0, count_replies(prompt, greeting_end(prompt)) - (prefill_start(prompt) < prompt.end)
    )


def _is_text(prompt: Prompt, start: int, stop: int) -> bool:
    return set(prompt.column("form", start, stop)) <= {TEXT}
