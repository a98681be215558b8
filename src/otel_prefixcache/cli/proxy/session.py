"""The proxy's part in a run."""

import os
from importlib.util import find_spec
from pathlib import Path

from otel_prefixcache.cli.proxy import upstreams
from otel_prefixcache.cli.proxy.pairing import Pairing
from otel_prefixcache.cli.run.analysis import Analysis
from otel_prefixcache.logs.files import BadInput


class Proxying:
    """The hooks' events must go to `pairing.from_hook`, and end before `close`."""

    def __init__(self, analysis: Analysis) -> None:
        if not find_spec("aiohttp"):
            raise BadInput("--proxy needs aiohttp: pip install 'otel-prefixcache[proxy]'")
        from otel_prefixcache.cli.proxy.server import Proxy

        self.pairing, self._recording = Pairing(analysis), analysis.recording
        try:
            pointers, self._left_out = upstreams.plan(os.environ, Path.cwd())
            self._proxy = Proxy((each.upstream for each in pointers), self.pairing.from_proxy)
        except OSError as error:
            raise BadInput(f"the proxy cannot start: {error.strerror}") from None
        ports = self._proxy.ports
        self.pairing.ports = set(ports.values())
        self.variables = {each.variable: each.value(ports[each.upstream]) for each in pointers}
        self.variables |= upstreams.without_outer_proxy(os.environ)

    def close(self) -> None:
        proxy, recording = self._proxy, self._recording
        proxy.close()
        self.pairing.close()
        recording.lost_calls += proxy.lost_calls
        recording.warnings += proxy.failures
        recording.unseen += [f"way of {route}, unless a hook saw them" for route in self._left_out]
        if proxy.websockets and not self.pairing.hooks_saw_more:
            recording.unseen.append("WebSocket, which the proxy relays but does not read")
