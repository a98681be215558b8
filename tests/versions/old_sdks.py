"""A pytest plugin for SDKs built on httpx, which refuse the httpx2 clients that tests make."""

import sys

import genai_prices  # noqa: F401  It needs the real httpx2.
import httpx

sys.modules["httpx2"] = httpx
