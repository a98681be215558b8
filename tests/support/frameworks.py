"""The agent frameworks' virtualenvs, and the environment that their programs run in."""

from tests.support.programs import pointed_at
from tests.support.venvs import cached_venv

PACKAGES = {
    "langgraph": ["langgraph", "langchain", "langchain-anthropic", "langchain-openai"],
    "pydantic_ai": ["pydantic-ai-slim[anthropic,openai]"],
    "openai_agents": ["openai-agents"],
    "tool_runner": ["anthropic"],
}
# These share a virtualenv. So do OpenInference's instrumentors, off unless asked for.
SHARING = {
    "litellm": "litellm",
    "smolagents": "smolagents",
    "mini_swe_agent": "mini-swe-agent",
    "strands": "strands-agents",
    "google_adk": "google-adk",
    "dspy": "dspy",
}
OPENINFERENCE = ["litellm", "smolagents", "google_adk"]


def programs_for(framework, also=()):
    """`also` names more packages to install, such as another instrumentor."""
    if framework in SHARING:
        peers = (f"openinference-instrumentation-{name}" for name in OPENINFERENCE)
        return cached_venv("agents", "pytest", *SHARING.values(), *peers, extras="anthropic,distro")
    return cached_venv("-".join([framework, *also]), *PACKAGES[framework], *also, extras="distro")


def environment_for(url, home, beside=None):
    """Points every client at one server, with none of the user's files."""
    disabled = {"openai_agents", *OPENINFERENCE} - {beside}  # the first one's program turns it on
    return pointed_at(url) | {
        "HOME": str(home),
        "OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": ",".join(disabled),
    }
