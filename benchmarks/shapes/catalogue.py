"""Agents whose every call is hard to read or to explain. Each gives one turn's prompt."""

import base64
import json
import random
import string
import uuid
from functools import cache
from typing import NamedTuple


class Prompt(NamedTuple):
    system: str
    texts: list  # the user's and the assistant's by turns, the user's first and last
    tools: int = 0
    file: bytes = b""  # sent with the first message
    tool_order: int | None = None  # a seed that shuffles the tools


SHAPES = {}


def shape(function):
    SHAPES[function.__name__] = function
    return function


@cache
def prose(seed, size):
    letters = random.Random(0)
    words = ["".join(letters.choices(string.ascii_lowercase, k=2 + n % 7)) for n in range(3000)]
    chosen = random.Random(seed).choices([*words, *["\n"] * 200], k=size // 5)
    return " ".join(chosen)[:size].strip()


def _time(turn):
    return f"2027-01-02T08:{turn // 60:02}:{turn % 60:02}Z"


def _id(*seed):
    return uuid.UUID(int=random.Random(repr(seed)).getrandbits(128))


def _chat(exchanges, asked, said=lambda n: f"Answer {n}: {prose(n, 60)}"):
    return [*(text for n in range(exchanges) for text in (asked(n), said(n))), asked(exchanges)]


RULES = prose("rules", 6000)


@shape
def time_and_id_around_100KB(turn, scale):
    system = f"It is {_time(turn)}.\n{prose(1, 100_000 * scale)}\nRequest {_id(turn)}"
    return Prompt(system, [f"Question {turn}"])


@shape
def times_around_100KB(turn, scale):
    system = f"It is {_time(turn)}.\n{prose(1, 100_000 * scale)}\nAs of {_time(turn)}"
    return Prompt(system, [f"Question {turn}"])


@shape
def indent_of_100KB_changes(turn, scale):
    return Prompt(prose(1, 100_000 * scale).replace("\n", "\n" + " " * turn), ["Question"])


@shape
def prices_in_a_50KB_table(turn, scale):
    prices = random.Random(turn)
    rows = (f"{n},{prices.randrange(100, 999)}.5,{n % 7}" for n in range(4000 * scale))
    return Prompt(RULES, ["\n".join(rows) + "\nWhich is the cheapest?"])


@shape
def edits_in_500_messages(turn, scale):
    texts = _chat(250 * scale + turn, lambda n: f"Note {n}" + " (read)" * ((n + turn) % 20 == 0))
    return Prompt(RULES, texts)


@shape
def documents_reordered(turn, scale):
    documents = [f"<doc>{prose(n, 1000)}</doc>" for n in range(21 * scale)]
    random.Random(turn).shuffle(documents)
    return Prompt(RULES, ["\n".join(documents) + "\nWhat do they say?"])


@shape
def documents_reordered_in_a_session(turn, scale):
    context = documents_reordered(turn, scale).texts[0]
    return Prompt(RULES, [context, *_chat(turn, lambda n: f"Question {n}")[1:]])


@shape
def number_in_116KB_of_json(turn, scale):
    rows = [{"sku": n, "name": prose(n % 50, 80), "stock": 7.5} for n in range(1000 * scale)]
    rows[len(rows) // 2]["stock"] = turn
    return Prompt(json.dumps(rows), _chat(turn, lambda n: f"Question {n}"))


@shape
def json_keys_reordered(turn, scale):
    keys = random.Random(turn).sample(["sku", "name", "stock", "shelf", "price"], 5)
    rows = [{key: f"{key} {n}" for key in keys} for n in range(1000 * scale)]
    return Prompt(json.dumps(rows), _chat(turn, lambda n: f"Question {n}"))


@shape
def ages_on_500_messages(turn, scale):
    count = 250 * scale + turn
    texts = _chat(count, lambda n: f"({count - n} min ago) Note {n}", lambda n: "OK")
    return Prompt(RULES, texts)


@shape
def renumbered_500_messages(turn, scale):
    count = 250 * scale + turn
    return Prompt(RULES, _chat(count, lambda n: f"[{n + 1}/{count}] Note {n}"))


@shape
def window_over_500_messages(turn, scale):
    return Prompt(RULES, _chat(250 * scale + turn, lambda n: f"Note {n}")[2 * turn :])


@shape
def identical_500_messages(turn, scale):
    texts = _chat(250 * scale + turn, lambda n: "Go on", lambda n: "OK")
    return Prompt(f"It is {_time(turn)}.\n{RULES}", texts)


@shape
def new_history_every_call(turn, scale):
    return Prompt(RULES, _chat(50 * scale, lambda n: f"User {turn} says {n}: {prose(n, 200)}"))


@shape
def file_of_1MB(turn, scale):
    return Prompt(RULES, [f"Question {turn}"], file=random.Random(turn).randbytes(750_000 * scale))


@shape
def base64_in_the_text(turn, scale):
    blob = base64.b64encode(random.Random(turn).randbytes(75_000 * scale)).decode()
    return Prompt(RULES, [f"Decode this: {blob}"])


@shape
def new_100KB_message(turn, scale):
    return Prompt(RULES, [prose(f"page {turn}", 100_000 * scale)])


@shape
def passages_above_a_template(turn, scale):
    return Prompt("", [f"{prose(f'hit {turn}', 20_000 * scale)}\n{prose(2, 20_000 * scale)}"])


@shape
def transcript_in_one_message(turn, scale):
    steps = "\n".join(prose(n, 2000) for n in range(40 * scale + turn))
    return Prompt(RULES, [f"<log>\n{steps}\n</log>\nWhat next?"])


@shape
def time_above_100KB_of_japanese(turn, scale):
    text = "".join(random.Random(3).choices("倉庫の荷物を確認して配送する。、\n", k=33_000 * scale))
    return Prompt(f"{_time(turn)}\n{text}", _chat(turn, lambda n: f"質問 {n}"))


@shape
def id_on_every_line(turn, scale):
    lines = [f"{_id(turn, n)} {prose(n % 99, 60)}" for n in range(500 * scale)]
    return Prompt("\n".join(lines), [f"Question {turn}"])


@shape
def shuffled_50_tools(turn, scale):
    texts = _chat(turn, lambda n: f"Question {n}")
    return Prompt(RULES, texts, tools=50 * scale, tool_order=turn)
