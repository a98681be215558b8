"""Agents whose every call is hard to read or to explain. Each gives one turn's prompt."""

import base64
import json
import random
import uuid
from functools import cache

from benchmarks.shapes.prompts import Call, File, Prompt, Result, prose

SHAPES = {}


def shape(function):
    SHAPES[function.__name__] = function
    return function


def _time(turn):
    return f"2027-01-02T08:{turn // 60:02}:{turn % 60:02}Z"


def _id(*seed):
    return uuid.UUID(int=random.Random(repr(seed)).getrandbits(128))


def _chat(exchanges, asked, said=lambda n: f"Answer {n}: {prose(n, 60)}"):
    return [*(text for n in range(exchanges) for text in (asked(n), said(n))), asked(exchanges)]


def _questions(turn):
    return _chat(turn, lambda n: f"Question {n}")


@cache
def _japanese(seed, characters):
    return "".join(random.Random(seed).choices("倉庫の荷物を確認して配送する。、\n", k=characters))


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
    context = documents_reordered(turn, scale).messages[0]
    return Prompt(RULES, [context, *_questions(turn)[1:]])


@shape
def number_in_116KB_of_json(turn, scale):
    rows = [{"sku": n, "name": prose(n % 50, 80), "stock": 7.5} for n in range(1000 * scale)]
    rows[len(rows) // 2]["stock"] = turn
    return Prompt(json.dumps(rows), _questions(turn))


@shape
def json_keys_reordered(turn, scale):
    keys = random.Random(turn).sample(["sku", "name", "stock", "shelf", "price"], 5)
    rows = [{key: f"{key} {n}" for key in keys} for n in range(1000 * scale)]
    return Prompt(json.dumps(rows), _questions(turn))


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
    return Prompt(
        RULES, [[File(random.Random(turn).randbytes(750_000 * scale)), f"Question {turn}"]]
    )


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
    system = f"{_time(turn)}\n{_japanese(3, 33_000 * scale)}"
    return Prompt(system, _chat(turn, lambda n: f"質問 {n}"))


@shape
def times_around_100KB_of_japanese(turn, scale):
    system = f"{_time(turn)}\n{_japanese(3, 33_000 * scale)}\n{_time(turn)}"
    return Prompt(system, [f"質問 {turn}"])


@shape
def japanese_documents_reordered(turn, scale):
    documents = [_japanese(n, 700) for n in range(40 * scale)]
    random.Random(turn).shuffle(documents)
    return Prompt(RULES, ["\n".join(documents)])


@shape
def id_on_every_line(turn, scale):
    lines = [f"{_id(turn, n)} {prose(n % 99, 60)}" for n in range(500 * scale)]
    return Prompt("\n".join(lines), [f"Question {turn}"])


@shape
def shuffled_50_tools(turn, scale):
    texts = _questions(turn)
    return Prompt(RULES, texts, tools=50 * scale, tool_order=turn)


@shape
def template_of_50KB(turn, scale):
    above, below = (prose(f"{side} {turn}", 200) for side in ("above", "below"))
    return Prompt(RULES, [f"{above}\n{prose(2, 50_000 * scale)}\n{below}"])


@shape
def message_of_500_blocks(turn, scale):
    rows = [_time(turn), *(f"Row {n} {prose(n % 9, 50)}" for n in range(500 * scale))]
    return Prompt(RULES, [rows, *_questions(turn)[1:]])


@shape
def new_500_tiny_messages(turn, scale):
    texts = _chat(250 * scale, lambda n: f"{turn} {n}", lambda n: f"OK {turn} {n}")
    return Prompt(RULES, texts, named=False)


@shape
def new_ids_on_100_calls(turn, scale):
    messages = ["Do the task"]
    for n in range(100 * scale + turn):
        name = f"call_{_id(turn, n).hex}"
        messages += [Call(name, {"path_0": f"file {n}"})], [Result(name, prose(n, 200))]
    return Prompt(RULES, messages, tools=3, named=False)


@shape
def times_in_every_layer(turn, scale):
    def asked(n):
        return f"{_time(turn)} {prose(n, 10_000 * scale)}" if n < 5 else f"Question {n}"

    system, texts = _time(turn) + prose(1, 30_000 * scale), _chat(4 + turn, asked)
    return Prompt(system, texts, tools=20, tool_order=turn, tool_note=_time(turn))


@shape
def forks_of_500_messages(turn, scale):
    texts = [*_chat(250 * scale, lambda n: f"Note {n}")[:-1], f"Try {turn}"]
    return Prompt(RULES, texts, named=False, reply=prose(turn, 200), crowd=16)


@shape
def one_script_after_each_document(turn, scale):
    said = "That step is done. What shall I do next?"
    script = _chat(
        10, lambda n: "Go on with the next step, and say when it is done", lambda n: said
    )
    opener = prose(f"document {turn}", 10_000 * scale)
    return Prompt(RULES, [opener, *script[1:]], named=False, reply=said, crowd=16)


@shape
def short_chats_each_on_a_document(turn, scale):
    chats = 64  # of two turns each; only first turns follow them
    chat, step = divmod(turn, 2) if turn < 2 * chats else (turn, 0)
    texts = [prose(f"document {chat}", 20_000 * scale), prose(f"{chat} 0", 200), "Why?"]
    reply = prose(f"{chat} {step}", 200)
    return Prompt(RULES, texts[: 1 + 2 * step], named=False, reply=reply, crowd=2 * chats)


@shape
def stream_of_500_events(turn, scale):
    reply = prose(turn, 300)
    return Prompt(RULES, _questions(turn), events=500 * scale, chunk=65_536, reply=reply)


@shape
def stream_in_16_byte_chunks(turn, scale):
    return Prompt(RULES, _questions(turn), events=20 * scale, chunk=16, reply=prose(turn, 300))
