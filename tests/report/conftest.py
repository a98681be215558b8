import pytest

from tests.report.samples import PRICES, Reporter


@pytest.fixture
def report(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("OTEL_PREFIXCACHE_PRICES", PRICES)
    monkeypatch.setenv("COLUMNS", "80")
    for name in ("OTEL_PREFIXCACHE_CAPTURE_EXCERPT", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    return Reporter(tmp_path, capsys)
