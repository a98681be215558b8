import pytest

pytest.register_assert_rewrite("tests.calls.harness")

from tests.calls.apis import ALL_APIS  # noqa: E402
from tests.calls.harness import Caller  # noqa: E402
from tests.calls.server import ScriptedServer  # noqa: E402


@pytest.fixture(scope="session")
def server():
    with ScriptedServer() as server:
        yield server


@pytest.fixture(params=ALL_APIS, ids=lambda api: api.name)
def api(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def asynchronous(request):
    return request.param


@pytest.fixture
def caller(api, server, asynchronous):
    return Caller(api, server, asynchronous)


@pytest.fixture(autouse=True)
def opentelemetry_has_no_complaint(caplog):
    """It logs, rather than raises, when a span ends twice or a context is detached out of turn."""
    yield
    records = caplog.get_records("call")
    assert [
        r.getMessage() for r in records if r.name.startswith(("opentelemetry", "asyncio"))
    ] == []
