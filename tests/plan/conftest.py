from tests.report.conftest import report  # noqa: F401
