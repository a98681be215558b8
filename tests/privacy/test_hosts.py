"""The host of a dedicated Vertex endpoint holds the project's number."""

import httpx2
import openai
import pytest


def test_an_sdk_exports_no_more_of_a_host_than_any_other_library(telemetry):
    reply = {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 1}}
    http = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json=reply)))
    url = "https://123.us-central1-987654321.prediction.vertexai.goog/v1"
    request = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
    openai.OpenAI(api_key="x", base_url=url, http_client=http).chat.completions.create(**request)
    http.post(f"{url}/chat/completions", json=request)
    servers = [(turn["server.address"], turn["server.port"]) for turn in telemetry.turns]
    assert servers == [("prediction.vertexai.goog", 443)] * 2


@pytest.mark.parametrize("ending", ["?key=SECRET", "#SECRET"])
def test_a_base_url_keeps_its_host_whatever_follows_the_path(telemetry, ending):
    http = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(404)))
    client = openai.OpenAI(
        api_key="x", base_url=f"http://127.0.0.1:81/v1{ending}", http_client=http
    )
    with pytest.raises(openai.NotFoundError):
        client.chat.completions.create(model="m", messages=[])
    (turn,) = telemetry.turns
    assert (turn["server.address"], turn["server.port"]) == ("127.0.0.1", 81)
