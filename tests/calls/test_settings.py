"""Settings as people type them, in shells, .env files and Compose files."""

import pytest

from otel_prefixcache.engine.pricing.prices import Price
from otel_prefixcache.settings import PREFIX, Settings

PRICES = '{"house": {"input": 1, "output": 4}}'


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        ("request_usage", " True\r", True),
        ("request_usage", "1", True),
        ("request_usage", '"true"', True),  # `docker run --env-file` keeps the quotes
        ("genai_usage", "'Never'", "never"),
        ("genai_usage", "false", "never"),
        ("genai_usage", "on", "always"),
        ("max_memory_mb", "128MB", 128),
        ("max_memory_mb", "128 mb", 128),
        ("prices", f"'{PRICES}'", {"house": Price(1, 4)}),
        ("prices", "~/prices.json", {"house": Price(1, 4)}),
        ("hash_key", "On", "On"),
        ("hash_key", '"secret"', "secret"),
    ],
)
def test_a_variable(monkeypatch, tmp_path, caplog, name, typed, value):
    (tmp_path / "prices.json").write_text(PRICES, encoding="utf-8-sig")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv(PREFIX + name.upper(), typed)
    assert getattr(Settings.load(), name) == value
    assert not caplog.records


def test_keywords():
    settings = Settings.load(prices=f"\n  {PRICES}\n", genai_usage=False, hash_key=b"secret")
    assert (settings.prices, settings.genai_usage) == ({"house": Price(1, 4)}, "never")
    assert settings.hash_key == "secret"
    assert Settings.load(hash_key=b"\xff").hash_key != Settings.load(hash_key=b"\xfe").hash_key


@pytest.mark.parametrize(
    ("name", "typed", "named"),
    [
        ("max_memory_mb", "2GB", "float"),
        ("prices", '{"house": {"imput": 1}}', "imput"),
        ("prices", "missing.json", "missing.json"),
    ],
)
def test_a_bad_value_is_named_and_takes_the_default(monkeypatch, caplog, name, typed, named):
    monkeypatch.setenv(PREFIX + name.upper(), typed)
    assert getattr(Settings.load(), name) == getattr(Settings(), name)
    [line] = caplog.messages
    assert name.upper() in line
    assert named in line
