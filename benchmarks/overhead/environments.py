"""The virtualenv that each contender runs in."""

import sys
from functools import cache
from importlib.metadata import version

from benchmarks.overhead.contenders import CONTENDERS, SDKS
from tests.support.programs import run
from tests.support.venvs import cached_venv

_CLIENTS = {"sdks": SDKS, "litellm": ["litellm"], "boto3": ["boto3"], "genai": ["google-genai"]}
# A peer on the SDKs has its own virtualenv, with this one's versions of what a call runs through.
_PINNED = (*SDKS, "opentelemetry-sdk", "httpx2", "pydantic", "jiter", "wrapt")


@cache
def python_of(library, name):
    if library != "sdks":
        return _shared_python()
    if not (packages := CONTENDERS[library][name].packages):
        return sys.executable
    pins = (f"{package}=={version(package)}" for package in _PINNED)
    return str(cached_venv(f"overhead-{name}", *packages, *pins) / "python")


def versions_of(library, name):
    packages = CONTENDERS[library][name].packages or (*_CLIENTS[library], "opentelemetry-sdk")
    script = "import sys, importlib.metadata as m; print(*map(m.version, sys.argv[1:]))"
    found = run(python_of(library, name), "-c", script, *packages).stdout.split()
    return [f"{package} {number}" for package, number in zip(packages, found, strict=True)]


@cache
def _shared_python():
    """On the other libraries all the contenders can share one, and so have the same versions."""
    packages = []
    for library in ("litellm", "boto3", "genai"):
        packages += _CLIENTS[library]
        packages += (name for each in CONTENDERS[library].values() for name in each.packages)
    return str(cached_venv("overhead-libraries", *packages) / "python")
