import pytest


@pytest.fixture(autouse=True)
def no_cloud_metadata(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
