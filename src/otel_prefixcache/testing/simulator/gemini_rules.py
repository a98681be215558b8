"""How Gemini reads a prompt, and what its implicit cache gives back.

Google promises no hit and states no grid or lifetime. The steps and odds are fitted to recordings.
"""

import re
from collections.abc import Sequence
from hashlib import sha256
from random import Random

from .cache import Plan, Prefix, Write, steps
from .exchange import CHARS_PER_TOKEN, InvalidRequest, Json, count_tokens, dump, unsealed

_LIFETIME = 600.0
_MEDIA_TOKENS = 256
_UNSETTLED_TOKENS = 2050
_ODDS_OF_NO_READ = 0.058
_ODDS_OF_A_STEP_LESS = 0.18


def version(model: str) -> float:
    """An alias such as gemini-flash-latest counts as Gemini 3."""
    match = re.search(r"gemini-(\d+(\.\d+)?)", model)
    return float(match[1]) if match else 3.0


def minimum(model: str) -> int:
    return 2048 if version(model) < 3 else 4096


def camel(fields: Json) -> Json:
    """The API takes its own field names in either case style, and in any order."""
    renamed = {re.sub(r"_(.)", lambda m: m[1].upper(), k): v for k, v in fields.items()}
    return {name: value for name, value in sorted(renamed.items()) if value is not None}


def render(model: str, body: Json) -> list[str]:
    """Each part as the model reads it. Thoughts count only until the user's next question."""
    body = camel(body)
    texts = [dump(camel(tool)) for tool in _listed(body.get("tools"))]
    system = _listed((body.get("systemInstruction") or {}).get("parts"))
    parts = [("system", camel(part)) for part in system]
    parts += [
        (content.get("role") or "user", camel(part))
        for content in _listed(body.get("contents"))
        for part in _listed(content["parts"])
    ]
    last_question = max(
        (i for i, (role, p) in enumerate(parts) if role == "user" and "functionResponse" not in p),
        default=0,
    )
    signed = False
    for index, (role, part) in enumerate(parts):
        signature = part.pop("thoughtSignature", "")
        signed = role == "model" and (signed or bool(signature))
        if index > last_question:
            if "functionCall" in part and not signed and version(model) >= 3:
                raise InvalidRequest("Function call is missing a thought_signature.")
            texts.append(unsealed(signature))
        if not part.pop("thought", False) and (text := _text(part)):
            texts.append(f"<{role}>{text}")
    return texts


def _listed(value: Json | list[Json] | None) -> list[Json]:
    return [value] if isinstance(value, dict) else value or []


def _text(part: Json) -> str:
    if "text" in part or not part:
        return str(part.get("text", ""))
    text = dump({name: camel(v) if isinstance(v, dict) else v for name, v in part.items()})
    if "inlineData" in part or "fileData" in part:
        return sha256(text.encode()).hexdigest().ljust(_MEDIA_TOKENS * CHARS_PER_TOKEN)
    return text


def implicit(model: str, scope: str, texts: Sequence[str], luck: Random | None) -> Plan:
    """Reads a shared prefix in whole steps. With `luck`, some reads fall short or find nothing."""
    text, key = "".join(texts), hash((model, scope))
    tokens, step = count_tokens(text), 1024 if version(model) < 3 else 2048
    if version(model) < 2.5:
        return Plan(tokens, [], [], bills_writes=False)
    grid = [prefix for prefix in steps(key, text, step) if prefix.tokens >= minimum(model)]
    # From Gemini 4, an earlier request is also read to its exact end.
    ends = _part_ends(key, texts) if version(model) >= 4 and grid else []

    def served(found: int) -> int:
        if ends and tokens - found < _UNSETTLED_TOKENS:
            found -= _UNSETTLED_TOKENS
        if luck and luck.random() < _ODDS_OF_NO_READ:
            return 0
        while luck and found > step and luck.random() < _ODDS_OF_A_STEP_LESS:
            found -= step
        return max(found, 0)

    writes = [Write(prefix, _LIFETIME) for prefix in grid + ends[-1:]]
    return Plan(tokens, grid + ends, writes, bills_writes=False, served=served)


def _part_ends(key: int, texts: Sequence[str]) -> list[Prefix]:
    ends, length = [], 0
    for text in filter(None, texts):
        key, length = hash((key, text)), length + len(text)
        ends.append(Prefix(key, -(-length // CHARS_PER_TOKEN)))
    return ends
