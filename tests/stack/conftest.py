"""One run of every agent against the real stack, which the alert and panel tests then examine."""

import pytest

from tests.stack.fleet import EXPORTS, MUST_FIRE, quickened, run_until_alerts_fire
from tests.stack.promtool import check, promtool  # noqa: F401
from tests.stack.services import running_stack


@pytest.fixture(scope="package")
def fleet(tmp_path_factory):
    with running_stack(tmp_path_factory.mktemp("fleet"), quickened()) as stack:
        for habit in MUST_FIRE:
            version = {"OTEL_RESOURCE_ATTRIBUTES": "service.version=2.0"}
            stack.start_agent(
                habit,
                habit,
                seconds_per_token=0.00007 if habit == "flat_zero" else 0.0,
                **EXPORTS | (version if habit == "bad_deploy" else {}),
            )
        yield run_until_alerts_fire(stack, MUST_FIRE)
