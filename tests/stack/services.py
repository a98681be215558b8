"""The real Collector, Prometheus and Alertmanager on loopback, set up as in docker-compose.yml."""

import gzip
import json
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import yaml
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from grafana.generate.rules import rule_file
from otel_prefixcache.testing import SimulatedProvider
from tests.support import programs
from tests.support.otlp import OtlpReceiver, attributes_of
from tests.support.programs import LAUNCHER, ROOT, child_env, free_port, pointed_at, require_program

COMPOSE = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
ZERO_INGESTION = "--enable-feature=created-timestamp-zero-ingestion"


def fetch(url, form=None):
    try:
        with build_opener(ProxyHandler({})).open(
            url, urlencode(form).encode() if form else None, 30
        ) as reply:
            return reply.read()
    except HTTPError as error:
        error.add_note(f"{form}\n{error.read().decode()}")
        raise


wait_until = partial(programs.wait_until, every=0.5)  # each try is a query to a server


def listening(url):
    try:
        fetch(url)
    except OSError as error:
        return isinstance(error, HTTPError) and error.code < 500
    return True


def compose_flags(service, *replaced):
    """The service's command, with these flags in place of its own of the same names."""
    names = {flag.partition("=")[0] for flag in replaced}
    kept = [flag for flag in COMPOSE[service]["command"] if flag.partition("=")[0] not in names]
    return [*kept, *replaced]


@dataclass
class Agent:
    process: subprocess.Popen
    provider: SimulatedProvider
    log: Path

    def finish(self):
        self.process.stdin.close()
        assert self.process.wait(180) == 0, self.log.read_text()

    def told(self):
        """The tokens that the provider billed, by type."""
        calls = self.provider.calls
        read = sum(call.cache_read for call in calls)
        written = sum(call.cache_creation for call in calls)
        tokens = {
            "cache_read": read,
            "cache_creation": written,
            "uncached": sum(call.input_tokens for call in calls) - read - written,
            "output": sum(call.output_tokens for call in calls),
        }
        return {kind: amount for kind, amount in tokens.items() if amount}


class Stack:
    """Tempo is the one stand-in: a receiver that keeps the spans that the Collector sends on."""

    def __init__(self, folder, cleanup):
        self.folder, self._cleanup = folder, cleanup
        self.prometheus, self.alertmanager, self.grpc, self.http = (
            f"127.0.0.1:{free_port()}" for _ in range(4)
        )
        self.agents = {}
        self.started = time.time()
        self._tempo = cleanup.enter_context(OtlpReceiver())

    def _spawn(self, name, command, env):
        log = self.folder / f"{name}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                command, env=env, stdin=subprocess.PIPE, stdout=output, stderr=output
            )
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        return process, log

    def _serve(self, program, flags, probe, **env):
        process, log = self._spawn(program, [require_program(program), *flags], child_env(**env))
        wait_until(lambda: process.poll() is not None or listening(probe), 60)
        assert listening(probe), log.read_text()

    def start_alertmanager(self):
        flags = compose_flags(
            "alertmanager",
            f"--config.file={ROOT}/grafana/services/alertmanager.yaml",
            f"--storage.path={self.folder}/alertmanager",
            f"--web.listen-address={self.alertmanager}",
        )
        self._serve("alertmanager", flags, f"http://{self.alertmanager}/-/ready")

    def start_prometheus(self, limits, without):
        config = yaml.safe_load((ROOT / "grafana/services/prometheus.yaml").read_text())
        config["global"]["evaluation_interval"] = "2s"
        config["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"] = [self.alertmanager]
        (self.folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
        (self.folder / "alerts").mkdir()
        (self.folder / "alerts/prefixcache.yaml").write_text(yaml.safe_dump(rule_file(limits)))
        flags = compose_flags(
            "prometheus",
            f"--config.file={self.folder}/prometheus.yaml",
            f"--storage.tsdb.path={self.folder}/prometheus",
            f"--web.listen-address={self.prometheus}",
        )
        flags = [flag for flag in flags if flag not in without]
        self._serve("prometheus", flags, f"http://{self.prometheus}/-/ready")

    def start_collector(self):
        hosts = {
            "0.0.0.0:4317": self.grpc,
            "0.0.0.0:4318": self.http,
            "prometheus:9090": self.prometheus,
            "http://tempo:4318": self._tempo.url,
        }
        env = {}
        for name, value in COMPOSE["collector"]["environment"].items():
            [host] = (host for host in hosts if host in value)
            env[name] = value.replace(host, hosts[host])
        flags = compose_flags("collector", f"--config={ROOT}/collector-config.yaml")
        self._serve("otelcol", flags, f"http://{self.http}/", **env)

    def start_agent(self, service, *arguments, seconds_per_token=0.0, **env):
        """Runs agent.py against a provider of its own. It exports over gRPC, the default."""
        provider = SimulatedProvider(
            base_ttft=0.02, seconds_per_input_token=seconds_per_token, keep_calls=10_000
        )
        url = self._cleanup.enter_context(provider.serve())
        settings = pointed_at(url) | {
            "OTEL_SERVICE_NAME": service,
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{self.grpc}",
        }
        command = [LAUNCHER, sys.executable, Path(__file__).with_name("agent.py"), *arguments]
        process, log = self._spawn(service, command, child_env(**settings | env))
        self.agents[service] = Agent(process, provider, log)
        return self.agents[service]

    def api(self, path, **form):
        return json.loads(fetch(f"http://{self.prometheus}/api/v1/{path}", form))["data"]

    def by(self, label, expression, **options):
        """An instant query's values, by one label."""
        found = self.api("query", query=expression, **options)["result"]
        return {sample["metric"].get(label): float(sample["value"][1]) for sample in found}

    def alerts(self):
        return json.loads(fetch(f"http://{self.alertmanager}/api/v2/alerts"))

    def spans(self):
        """Each span's attributes under their TraceQL names, and its ids."""
        return [
            {f"resource.{key}": value for key, value in attributes_of(batch.resource).items()}
            | {f"span.{key}": value for key, value in attributes_of(span).items()}
            | {"trace_id": span.trace_id.hex(), "span_id": span.span_id.hex()}
            | {"scope": scope.scope.name}
            for _, body in list(self._tempo.received)
            for batch in ExportTraceServiceRequest.FromString(gzip.decompress(body)).resource_spans
            for scope in batch.scope_spans
            for span in scope.spans
        ]


@contextmanager
def running_stack(folder, limits, without=()):
    with ExitStack() as cleanup:
        stack = Stack(folder, cleanup)
        stack.start_alertmanager()
        stack.start_prometheus(limits, without)
        stack.start_collector()
        yield stack
