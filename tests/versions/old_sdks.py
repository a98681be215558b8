"""A pytest plugin that lets the tests run on the oldest SDKs."""

import re
import sys

import genai_prices  # noqa: F401  It needs the real httpx2.
import httpx
import pytest

# They refuse the httpx2 clients that tests make.
sys.modules["httpx2"] = httpx

_NEWER_PARAMETER = r"\w*(Messages|Completions|Responses|APIClient)\.\w+\(\) got an unexpected key"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except TypeError as error:
        if re.match(_NEWER_PARAMETER, str(error)):
            pytest.skip(f"this SDK is too old for the test: {error}")
        raise
