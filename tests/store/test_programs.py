"""Real programs that make one call and exit, as a command-line tool or a function does."""

import datetime
import ipaddress
import json

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.programs import child_env, free_port, pointed_at, run
from tests.support.providers import instant_provider
from tests.support.valkey_server import Relay, ValkeyServer
from tests.support.venvs import GREEN_THREADS, python_on
from tests.workers.fleet import API_KEY, Player

PROGRAM = """
import json, sys
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
from otel_prefixcache import PrefixCacheInstrumentor

provider = TracerProvider()
exporter = ConsoleSpanExporter(formatter=lambda span: json.dumps(dict(span.attributes)))
provider.add_span_processor(BatchSpanProcessor(exporter))
PrefixCacheInstrumentor().instrument(tracer_provider=provider)

import openai

turn = int(sys.argv[1])
messages = [{"role": "system", "content": f"It is 10:0{turn}. " + "Be brief. " * 900}]
messages.append({"role": "user", "content": "Where is my parcel?"})
for n in range(turn - 1):
    messages += [{"role": "assistant", "content": "Wait."}, {"role": "user", "content": f"{n}?"}]
openai.OpenAI().chat.completions.create(model="gpt-4.1", messages=messages)
"""


def converse(store, turns, scheduler="threads"):
    python, patching = python_on(scheduler)
    with instant_provider(reply=lambda _: "Wait.").serve() as url:
        env = child_env(
            **pointed_at(url) | {"OPENAI_API_KEY": API_KEY}, OTEL_PREFIXCACHE_STORE=store
        )
        program = patching + PROGRAM
        return [json.loads(run(python, "-c", program, turn, env=env).stdout) for turn in turns]


@pytest.mark.parametrize("scheduler", ["threads", *GREEN_THREADS])
def test_a_reply_that_beats_the_look_up_keeps_its_verdict_and_write(server, scheduler):
    with Relay(server, delay=0.1) as slow:
        first, second = converse(f"{slow.url}?socket_timeout=5", (1, 2), scheduler)
    assert second["prefixcache.session.id"] == first["prefixcache.session.id"]
    assert second["prefixcache.basis"] == "turn"
    assert second["prefixcache.miss.change"] == "timestamp"


def test_the_program_exits_with_its_span_when_the_store_never_answers(relay):
    relay.open.clear()
    [span] = converse(relay.url, [3])
    assert (span["prefixcache.turn"], span["prefixcache.basis"]) == (3, "request")


def self_signed(folder):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem, path = serialization.Encoding.PEM, folder / "server.pem"
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.write_bytes(certificate.public_bytes(pem) + private)
    return path


def test_tls_checks_the_servers_certificate(tmp_path, turns, logged):
    def basis(url, call):
        with Player(store=url) as player:
            return player.turn(call).get("basis")

    port, pem = free_port(), self_signed(tmp_path)
    files = "--tls-cert-file", pem, "--tls-key-file", pem
    with ValkeyServer("--tls-port", port, *files, "--tls-auth-clients", "no"):
        trusted = f"rediss://127.0.0.1:{port}?ssl_ca_certs={pem}&socket_timeout=5"
        assert [basis(trusted, call) for call in turns[:2]] == [None, "turn"]
        assert basis(f"rediss://127.0.0.1:{port}", turns[2]) == "request"
        assert basis(trusted.replace("127.0.0.1", "localhost"), turns[2]) == "request"
    assert len(logged()) == 2
