"""Which base-URL variables are pointed at the proxy, and where each one's requests then go."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final, NamedTuple
from urllib.parse import SplitResult, urlsplit

from msgspec import Struct

LOOPBACK: Final = "127.0.0.1"
_HAS_OWN_ROOT: Final = re.compile(r"/+(?:v\d\w*|api|upload|download|ws)(?:[/?]|$)|/(?:\?|$)")
_ENV_FILES: Final = (".env", ".env.local")
_REGION_VARIABLES: Final = ("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_REGION_NAME")
_REGION: Final = re.compile(r"[a-z]{2}(?:-[a-z]+)+-\d+")


class Upstream(Struct, frozen=True):
    """The one server that a port of the proxy forwards to."""

    origin: str
    # Some clients expect the API's version in the variable, and others add it themselves. Where
    # the user set none, it must work for both.
    version: str = ""

    def url_for(self, target: str) -> str:
        """`target` is a request's path and query, and begins with a slash."""
        return self.origin + ("" if _HAS_OWN_ROOT.match(target) else self.version) + target


class Pointer(NamedTuple):
    """A variable, and the URL that it had or stood for."""

    variable: str
    url: SplitResult
    upstream: Upstream

    def value(self, port: int) -> str:
        """Only the scheme, host and port change."""
        user = "".join(self.url.netloc.rpartition("@")[:2])
        return self.url._replace(scheme="http", netloc=f"{user}{LOOPBACK}:{port}").geturl()


class _Family(NamedTuple):
    """Variables that a client chooses among. To add one beside the user's could outrank it."""

    variables: tuple[str, ...]  # the first is set when the user has set none
    default: str | None = None
    version: str = ""
    rivals: tuple[str, ...] = ()  # also stop the default, but are left as they are


_GEMINI: Final = "https://generativelanguage.googleapis.com"
_FAMILIES: Final = (
    _Family(("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"), "https://api.anthropic.com", "/v1"),
    _Family(
        ("OPENAI_BASE_URL", "OPENAI_API_BASE", "AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE"),
        "https://api.openai.com/v1",
    ),
    # google-genai reads this one for the Gemini API only, and the Gemini CLI for Vertex too.
    _Family(("GOOGLE_GEMINI_BASE_URL",), _GEMINI, "/v1beta", ("GOOGLE_GENAI_USE_VERTEXAI",)),
    _Family(("GEMINI_API_BASE", "GEMINI_BASE_URL"), _GEMINI, "/v1beta"),
    _Family(("GOOGLE_VERTEX_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL", "ANTHROPIC_FOUNDRY_BASE_URL")),
)
_BEDROCK: Final = (
    "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
    "ANTHROPIC_BEDROCK_BASE_URL",
    "AWS_BEDROCK_RUNTIME_ENDPOINT",
)


def plan(environment: Mapping[str, str], folder: Path) -> tuple[list[Pointer], list[str]]:
    """The variables to point at the proxy, and the routes that must go round it."""
    given = {name: value.strip() for name, value in environment.items() if value.strip()}
    in_files, pointers, left_out = dict(_set_in_files(folder)), [], []
    for family in (*_FAMILIES, *_bedrock_families(given)):
        urls = {name: given[name] for name in family.variables if name in given}
        names, version = (*family.variables, *family.rivals), ""
        if family.default and not given.keys() & set(names):
            # A variable of ours would outrank the file's, and send its key to another provider.
            if hidden := next((name for name in names if name in in_files), None):
                left_out.append(f"{hidden}, which {in_files[hidden]} sets (export it instead)")
                continue
            urls, version = {family.variables[0]: family.default}, family.version
        for name, url in urls.items():
            if parts := _split(url):
                origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
                pointers.append(Pointer(name, parts, Upstream(origin, version)))
            else:
                left_out.append(f"{name}, which is not an http or https URL")
    if given.get("CLAUDE_CODE_USE_BEDROCK", "0") != "0" and not _bedrock_families(given):
        left_out.append("Bedrock with signed requests (set AWS_BEARER_TOKEN_BEDROCK)")
    return pointers, left_out


def _bedrock_families(given: Mapping[str, str]) -> list[_Family]:
    """A signature covers the host's name, so only requests with an API key can be forwarded."""
    if not given.keys() & {"AWS_BEARER_TOKEN_BEDROCK", "CLAUDE_CODE_SKIP_BEDROCK_AUTH"}:
        return []
    regions = {given[name] for name in _REGION_VARIABLES if name in given}
    region = regions.pop() if len(regions) == 1 else ""
    default = (
        f"https://bedrock-runtime.{region}.amazonaws.com" if _REGION.fullmatch(region) else None
    )
    rivals = (*_BEDROCK, "AWS_ENDPOINT_URL", "AWS_USE_FIPS_ENDPOINT")
    return [_Family((name,), default, rivals=rivals) for name in _BEDROCK]


def _split(url: str) -> SplitResult | None:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    return None


def _set_in_files(folder: Path) -> Iterator[tuple[str, str]]:
    """The names that dotenv libraries would load, each with its file's name."""
    for path in (each / name for each in (folder, *folder.parents) for name in _ENV_FILES):
        with suppress(OSError):
            text = path.read_text("utf-8-sig", "replace") if path.is_file() else ""
            for name in re.findall(r"^[ \t]*(?:export +)?(\w+)[ \t]*=[ \t]*\S", text, re.MULTILINE):
                yield name, path.name


def without_outer_proxy(environment: Mapping[str, str]) -> dict[str, str]:
    """A company's HTTP proxy cannot reach this machine's loopback."""
    if not any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environment):
        return {}
    direct = environment.get("no_proxy") or environment.get("NO_PROXY")
    both = direct if direct == "*" else ",".join(filter(None, (direct, LOOPBACK)))
    return dict.fromkeys(("no_proxy", "NO_PROXY"), both)
