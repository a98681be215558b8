import pytest

from tests.calls.conftest import opentelemetry_has_no_complaint, server  # noqa: F401

pytest.register_assert_rewrite("tests.routes.harness")


@pytest.fixture(autouse=True)
def no_cloud_account(monkeypatch, tmp_path):
    """Keeps the cloud clients from the user's own profile, and from the metadata service."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    for name in ("AWS_PROFILE", "AWS_BEARER_TOKEN_BEDROCK"):
        monkeypatch.delenv(name, raising=False)
