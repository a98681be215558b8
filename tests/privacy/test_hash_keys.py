"""Hashes compare across a service's workers, and tell nothing to anyone without its key."""

import base64
import json
import random
import string
import sys

import anthropic
import openai
import pytest

from otel_prefixcache.capture.credentials import secret_of
from tests.calls.harness import observing
from tests.support.programs import ROOT, child_env, run
from tests.support.providers import answering
from tests.surfaces.replies import ASK, CLAUDE, message, response

BASE62, HEX = string.ascii_letters + string.digits, "0123456789abcdef"


def made_up(prefix, length, alphabet=BASE62, seed=0):
    return prefix + "".join(random.Random(seed).choices(alphabet, k=length))


KEY, OTHER_KEY = made_up("sk-proj-", 100), made_up("sk-proj-", 100, seed=1)
# Prints the hashes of a call for each key and date of birth that it is given.
PROGRAM = """
import json, sys
import openai
from tests.conftest import Telemetry
from tests.support.providers import answering
from tests.surfaces.replies import response

telemetry = Telemetry().instrument()
for key, born in json.loads(sys.argv[1]):
    answering(openai.OpenAI, response(), api_key=key).responses.create(
        model="gpt-4o",
        tools=[{"type": "function", "name": "look_up", "parameters": {}}],
        instructions=f"The patient was born on {born}.",
        input="Hello",
    )
print(json.dumps([{k: v for k, v in t.items() if k.startswith("hash.")} for t in telemetry.turns]))
"""


def hashes_in_a_process(*calls, **variables):
    env = child_env(PYTHONPATH=str(ROOT), **variables)
    return json.loads(run(sys.executable, "-c", PROGRAM, json.dumps(calls), env=env).stdout)


@pytest.mark.slow
def test_only_a_process_with_the_same_real_key_can_match_a_hash():
    born = "1984-03-09"
    keyed, keyless = hashes_in_a_process((KEY, born), ("EMPTY", born))
    assert keyed.keys() == keyless.keys() >= {"hash.tools", "hash.system", "hash.tail"}
    dates = [f"1984-03-{day:02}" for day in range(1, 13)]
    guesses = [(key, date) for key in ("EMPTY", OTHER_KEY) for date in dates]
    colleague, *guessed = hashes_in_a_process((KEY, born), *guesses)
    assert colleague == keyed
    exported = {*keyed.values(), *keyless.values()}
    assert not exported & {digest for guess in guessed for digest in guess.values()}


@pytest.mark.slow
def test_hash_key_outranks_the_providers_key():
    first, second = (
        hashes_in_a_process((key, "1984-03-09"), OTEL_PREFIXCACHE_HASH_KEY="shared")
        for key in (KEY, "EMPTY")
    )
    assert first == second


def test_each_sdks_header_gives_the_same_secret(telemetry):
    with observing() as seen:
        answering(anthropic.Anthropic, message(), api_key=KEY).messages.create(model=CLAUDE, **ASK)
        for kind, options in ((openai.OpenAI, {}), (openai.AzureOpenAI, {"api_version": "1"})):
            client = answering(kind, response(), api_key=KEY, **options)
            client.responses.create(model="gpt-4o", input="Hello")
    secret = secret_of({b"x-goog-api-key": KEY.encode()})
    assert secret and secret not in KEY.encode()
    assert [each.exchange.secret for each in seen] == [secret] * 3


@pytest.mark.parametrize(
    ("prefix", "length", "alphabet"),
    [
        ("sk-ant-api03-", 95, BASE62 + "-_"),
        ("sk-", 48, BASE62),
        ("sk-", 32, HEX),
        ("", 32, HEX),
        ("", 32, BASE62),
        ("AIza", 35, BASE62 + "-_"),
        ("ABSK", 128, BASE62 + "+/"),
        ("sk-", 22, BASE62 + "-_"),
    ],
)
def test_keys_as_providers_issue_them_are_used(prefix, length, alphabet):
    keys = [made_up(prefix, length, alphabet, seed) for seed in range(300)]
    used = [secret_of({b"authorization": f"Bearer {key}".encode()}) for key in keys]
    assert len(set(filter(None, used))) >= 300 * (0.97 if length >= 32 else 0.7)


@pytest.mark.parametrize(
    "header",
    [
        *("", "EMPTY", "Bearer ollama", "Bearer sk-1234", "sk-no-key-required", made_up("", 23)),
        "sk-" + "x" * 48,
        "sk-" + "1234567890abcdef" * 3,
        "sk-" + "abc123" * 8,
        "a1b2c3d4e5f6g7h8i9j0k1l2m3n4o5p6",
        "sk-ant-api03-ThisIsMyDummyKeyForTheTests",
        "your-api-key-goes-here-please-change-it",
        "00000000-0000-0000-0000-000000000000",
        *(made_up(f"Bearer {start}", 60) for start in ("sk-ant-oat01-", "ya29.", "ek_", "ghu_")),
        made_up("Bearer bedrock-api-key-", 200),
        f"Bearer {made_up('eyJ', 30)}.{made_up('eyJ', 60)}.{made_up('', 40)}",
        f"AWS4-HMAC-SHA256 Credential=DUMMY/20270101, Signature={made_up('', 64, HEX)}",
        "Basic " + base64.b64encode(b"service-account:correct horse battery").decode(),
    ],
)
def test_placeholders_and_short_lived_tokens_are_not(header):
    assert secret_of({b"authorization": header.encode()}) is None
