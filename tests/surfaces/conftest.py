import pytest

from tests.support.providers import mock_http


@pytest.fixture(autouse=True)
def no_cloud_metadata(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
def http():
    return mock_http
