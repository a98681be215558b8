"""One start-up, in a new process: `startup sdks CONTENDER SDK`, where SDK may be `both`.

With `both`, the SDKs are imported first, so that patching them is timed and importing them is not.
Otherwise the contender comes first, as it does at launch, and the program imports that one SDK.
Our price table loads with the first SDK, so only the figure for `both` includes it.
"""

import json
import sys
from importlib import import_module
from time import process_time

from benchmarks.overhead.contenders import CONTENDERS, SDKS

# What opentelemetry-instrument has loaded before any instrumentor, less the exporters.
_ALREADY_LOADED = (
    "opentelemetry.instrumentation.auto_instrumentation",
    "opentelemetry.sdk._configuration",
)


def main(library, name, used):
    for module in (*_ALREADY_LOADED, *(SDKS if used == "both" else ())):
        import_module(module)
    from opentelemetry import metrics, trace
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.trace import TracerProvider

    trace.set_tracer_provider(TracerProvider())
    metrics.set_meter_provider(MeterProvider())
    start = process_time()
    CONTENDERS[library][name].instrument()
    seconds = process_time() - start
    unwanted = []
    if used != "both":
        import_module(used)
        unwanted = [sdk for sdk in SDKS if sdk != used and sdk in sys.modules]
    print(json.dumps({"seconds": seconds, "unwanted": unwanted}))


if __name__ == "__main__":
    main(*sys.argv[1:])
