import httpx2
import pytest


@pytest.fixture(autouse=True)
def no_cloud_metadata(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
def http():
    """Makes an HTTP client that answers each request by calling a function."""

    def client(answer, is_async=False):
        kind = httpx2.AsyncClient if is_async else httpx2.Client
        return kind(transport=httpx2.MockTransport(answer))

    return client
