"""Where requests would go. Nothing here opens a socket."""

import pytest

from otel_prefixcache.cli.proxy import upstreams

GATEWAY = "http://127.0.0.1:4000"
GEMINI = "https://generativelanguage.googleapis.com"
BEARER = {"AWS_BEARER_TOKEN_BEDROCK": "dummy", "AWS_REGION": "eu-west-1"}


@pytest.fixture
def plan(tmp_path):
    def plan(**environment):
        pointers, plan.left_out = upstreams.plan(environment, tmp_path / "program")
        return {each.variable: each for each in pointers}

    return plan


@pytest.mark.parametrize(
    ("variable", "added_by_client", "url"),
    [
        ("ANTHROPIC_BASE_URL", "/v1/messages", "https://api.anthropic.com/v1/messages"),
        ("ANTHROPIC_BASE_URL", "/messages?a=b", "https://api.anthropic.com/v1/messages?a=b"),
        ("ANTHROPIC_BASE_URL", "/api/hello", "https://api.anthropic.com/api/hello"),
        ("OPENAI_BASE_URL", "/responses", "https://api.openai.com/v1/responses"),
        ("GOOGLE_GEMINI_BASE_URL", "/v1beta/models/m", f"{GEMINI}/v1beta/models/m"),
        ("GOOGLE_GEMINI_BASE_URL", "/upload/v1beta/files", f"{GEMINI}/upload/v1beta/files"),
        ("GEMINI_API_BASE", "/models/m", f"{GEMINI}/v1beta/models/m"),
    ],
)
def test_an_unset_variable_leads_to_the_providers_default(plan, variable, added_by_client, url):
    pointer = plan(**{variable: " "})[variable]
    target = (pointer.value(7) + added_by_client).removeprefix("http://127.0.0.1:7")
    assert pointer.upstream.url_for(target) == url


def test_a_set_variable_changes_only_in_its_scheme_host_and_port(plan):
    pointer = plan(ANTHROPIC_BASE_URL="https://me:pw@gateway.test:8443/a/?v=1")[
        "ANTHROPIC_BASE_URL"
    ]
    assert pointer.value(7) == "http://me:pw@127.0.0.1:7/a/?v=1"
    assert pointer.upstream.url_for("/a/messages") == "https://gateway.test:8443/a/messages"


@pytest.mark.parametrize("variable", ["OPENAI_API_BASE", "AZURE_OPENAI_ENDPOINT"])
def test_no_default_is_added_that_could_outrank_the_users_variable(plan, variable):
    pointers = plan(**{variable: GATEWAY})
    assert pointers[variable].upstream.origin == GATEWAY
    assert "OPENAI_BASE_URL" not in pointers


def test_no_default_is_added_that_would_outrank_a_dotenv_file(plan, tmp_path):
    (tmp_path / ".env").write_text(f"# ANTHROPIC_BASE_URL=x\nexport OPENAI_API_BASE={GATEWAY}\n")
    assert plan().keys() & {"OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"} == {"ANTHROPIC_BASE_URL"}
    assert plan.left_out == ["OPENAI_API_BASE, which .env sets (export it instead)"]
    assert "OPENAI_API_BASE" in plan(OPENAI_API_BASE=GATEWAY)
    assert plan.left_out == []


@pytest.mark.parametrize("url", ["localhost:4000", "unix:///socket", "http://a:port", "http://["])
def test_a_variable_that_is_no_url_is_left_alone_and_named(plan, url):
    assert "OPENAI_BASE_URL" not in plan(OPENAI_BASE_URL=url)
    assert plan.left_out == ["OPENAI_BASE_URL, which is not an http or https URL"]


def test_bedrock_is_proxied_only_where_requests_are_not_signed(plan):
    name = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
    assert name not in plan(AWS_REGION="eu-west-1", CLAUDE_CODE_USE_BEDROCK="1", **{name: GATEWAY})
    assert "signed requests" in plan.left_out[0]
    assert plan(**BEARER)[name].upstream.origin == "https://bedrock-runtime.eu-west-1.amazonaws.com"
    assert plan(**BEARER, **{name: GATEWAY})[name].upstream.origin == GATEWAY
    assert name not in plan(**BEARER, AWS_ENDPOINT_URL=GATEWAY)
    assert name not in plan(**BEARER, AWS_DEFAULT_REGION="us-east-1")


def test_the_program_reaches_the_proxy_past_its_own_http_proxy():
    assert upstreams.without_outer_proxy({}) == {}
    added = upstreams.without_outer_proxy({"HTTP_PROXY": GATEWAY, "NO_PROXY": "a.test"})
    assert added == {"no_proxy": "a.test,127.0.0.1", "NO_PROXY": "a.test,127.0.0.1"}
