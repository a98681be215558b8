"""Which requests are model calls, and what is kept of their URLs."""

import json

import pytest

from otel_prefixcache.model.exchange import Server
from otel_prefixcache.wire import read_prompt, reply_reader, urls
from otel_prefixcache.wire.headers import REQUEST_HEADERS, picked, route_with

CHAT = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
CLAUDE = {"anthropic_version": "v", "messages": CHAT["messages"]}
NOVA = {"messages": [{"role": "user", "content": [{"text": "Hi"}]}]}
INPUT = {"model": "m", "input": "Hi"}
CONTENTS = {"contents": []}
BEDROCK = "https://bedrock-runtime.eu-west-1.amazonaws.com/model"
VERTEX = "https://us-east5-aiplatform.googleapis.com/v1/projects/SECRET/locations/us-east5"
GEMINI = "https://generativelanguage.googleapis.com/v1beta"
ARN = "arn%3Aaws%3Abedrock%3Aeu-west-1%3ASECRET%3A"
LOCAL = "http://127.0.0.1:9"


def target_of(url, body):
    target = urls.recognise(url)
    return target and target.for_body(json.dumps(body).encode())


@pytest.mark.parametrize(
    ("url", "body", "api", "provider", "model", "streamed"),
    [
        (
            "https://api.anthropic.com/v1/messages?beta=true",
            CHAT,
            "messages",
            "anthropic",
            "m",
            False,
        ),
        (
            f"{LOCAL}/team/SECRET/v1/messages/",
            CHAT | {"stream": True},
            "messages",
            "anthropic",
            "m",
            True,
        ),
        (
            "https://me:SECRET@api.groq.com/openai/v1/chat/completions",
            CHAT,
            "chat",
            "groq",
            "m",
            False,
        ),
        (
            f"{LOCAL}/openai/deployments/d/chat/completions",
            NOVA,
            "chat",
            "azure.ai.openai",
            "d",
            False,
        ),
        (
            "https://r.openai.azure.com/openai/v1/responses",
            INPUT,
            "responses",
            "azure.ai.openai",
            "m",
            False,
        ),
        (f"{LOCAL}/responses/compact", INPUT, "responses", "openai", "m", False),
        (f"{LOCAL}/responses", {"prompt": {"id": "pmpt_1"}}, "responses", "openai", None, False),
        (
            f"{BEDROCK}/a.b-v1%3A0/converse-stream",
            NOVA,
            "converse",
            "aws.bedrock",
            "a.b-v1:0",
            True,
        ),
        (
            f"{LOCAL}/model/{ARN}inference-profile%2Feu.a.b/converse",
            NOVA,
            "converse",
            "aws.bedrock",
            "eu.a.b",
            False,
        ),
        (
            f"{BEDROCK}/{ARN}application-inference-profile/SECRET/invoke",
            CLAUDE,
            "messages",
            "aws.bedrock",
            "application-inference-profile",
            False,
        ),
        (
            f"{BEDROCK}/a.b/invoke-with-response-stream",
            NOVA,
            "converse",
            "aws.bedrock",
            "a.b",
            True,
        ),
        (
            f"{LOCAL}/model/a.b/invoke",
            {"messages": CHAT["messages"]},
            "chat",
            "aws.bedrock",
            "a.b",
            False,
        ),
        (
            f"{VERTEX}/publishers/anthropic/models/c@1:streamRawPredict",
            CLAUDE,
            "messages",
            "gcp.vertex_ai",
            "c@1",
            True,
        ),
        (
            f"{VERTEX}/publishers/mistralai/models/m:rawPredict",
            CHAT,
            "chat",
            "gcp.vertex_ai",
            "m",
            False,
        ),
        (
            f"{VERTEX}/publishers/google/models/g%3AgenerateContent",
            CONTENTS,
            "generate_content",
            "gcp.vertex_ai",
            "g",
            False,
        ),
        (
            "https://1.us-SECRET.prediction.vertexai.goog/v1/endpoints/SECRET:generateContent",
            CONTENTS,
            "generate_content",
            "gcp.vertex_ai",
            None,
            False,
        ),
        (
            f"{GEMINI}/models/g:streamGenerateContent?key=SECRET",
            CONTENTS,
            "generate_content",
            "gcp.gemini",
            "g",
            True,
        ),
        (f"{GEMINI}/interactions", INPUT, "interactions", "gcp.gemini", "m", False),
        (f"{GEMINI}/openai/chat/completions", CHAT, "chat", "gcp.gemini", "m", False),
    ],
)
def test_model_calls(url, body, api, provider, model, streamed):
    target = target_of(url, body)
    assert (target.api, target.server.provider) == (api, provider)
    assert (target.route.model, target.streamed) == (model, streamed)
    assert "secret" not in repr((target.server, target.route)).lower()


@pytest.mark.parametrize(
    ("url", "body"),
    [
        (f"{LOCAL}/v1/messages/count_tokens", CHAT),
        (f"{LOCAL}/v1/messages/batches", CHAT),
        (f"{LOCAL}/v1/responses/input_tokens", INPUT),
        (f"{BEDROCK}/a.b/count-tokens", NOVA),
        (f"{BEDROCK}/amazon.titan-embed-text-v2/invoke", {"inputText": "Hi"}),
        (f"{VERTEX}/publishers/anthropic/models/count-tokens:rawPredict", CLAUDE),
        (f"{GEMINI}/models/g:countTokens", CONTENTS),
        (f"{GEMINI}/models/g:batchGenerateContent", CONTENTS),
        (f"{GEMINI}/cachedContents", CONTENTS),
        (f"{LOCAL}/search?next=/v1/messages", CHAT),
        (f"{LOCAL}/channels/1/messages", {"content": "Hi"}),
        (f"{LOCAL}/sms/messages", {"model": "m", "messages": [{"to": "1"}]}),
        (f"{LOCAL}/forms/1/responses", {"input": "Yes"}),
        (f"{LOCAL}/chain/invoke", CHAT),
        (f"{LOCAL}/interactions", ["a", "list"]),
        ("http://[broken/v1/messages", CHAT),
    ],
)
def test_other_requests(url, body):
    assert target_of(url, body) is None


def test_an_endpoint_stands_for_one_cache():
    def endpoints(*addresses):
        return len({urls.recognise(url).route.endpoint for url in addresses})

    assert endpoints(f"{BEDROCK}/a.b/converse", f"{BEDROCK}/a.c/invoke-with-response-stream") == 1
    call = "/publishers/google/models/g:generateContent"
    assert endpoints(VERTEX + call, VERTEX.replace("v1", "v1beta1") + call + "?alt=sse") == 1
    assert endpoints(VERTEX + call, VERTEX.replace("SECRET", "other") + call) == 2
    profile = f"{BEDROCK}/{ARN}application-inference-profile%2F"
    assert endpoints(f"{profile}a/converse", f"{profile}b/converse") == 2


def test_the_server_and_the_headers():
    target = target_of("https://api.anthropic.com/v1/messages", CHAT)
    assert target.server == Server("anthropic", "api.anthropic.com", 443)
    given = [("Anthropic-Beta", "a"), ("Host", "h"), (b"anthropic-beta", b"b")]
    sent, answered = picked(given, REQUEST_HEADERS), {b"anthropic-workspace-id": b"w"}
    route = route_with(target.api, target.route, sent, answered)
    assert (route.model, route.betas, route.workspace) == ("m", "a,b", b"w")


@pytest.mark.parametrize(
    ("model", "kept"),
    [
        ("bedrock/arn:aws:bedrock:us-east-1:SECRET:inference-profile/us.a.b", "us.a.b"),
        ("arn:aws-us-gov:bedrock:us-gov-west-1:SECRET:provisioned-model/x", "provisioned-model"),
        ("projects/SECRET/locations/l/publishers/google/models/g", "g"),
        ("projects/SECRET/locations/l/endpoints/1", "endpoints"),
    ],
)
@pytest.mark.parametrize("api", ["messages", "chat"])
def test_a_body_or_reply_that_names_a_resource_gives_no_account_away(api, model, kept):
    body = json.dumps(CHAT | {"model": model, "content": [], "choices": []}).encode()
    reader = reply_reader(api, b"", False, float)
    reader.feed(body)
    assert read_prompt(api, body).model == reader.finish().model == kept
