import json
from http.client import HTTPConnection
from urllib.parse import urlsplit

from otel_prefixcache.testing import SimulatedProvider


def test_a_request_may_come_in_chunks():
    provider = SimulatedProvider()
    request = {"model": "gpt-5.5", "messages": [{"role": "user", "content": "Hello"}]}
    body = json.dumps(request).encode()
    with provider.serve() as url:
        connection = HTTPConnection(urlsplit(url).netloc, timeout=10)
        for _ in range(2):  # the second shows that the first was read to its end
            connection.request("POST", "/v1/chat/completions", iter([body[:20], body[20:]]))
            connection.getresponse().read()
        connection.close()
    assert [call.body for call in provider.calls] == [request, request]
