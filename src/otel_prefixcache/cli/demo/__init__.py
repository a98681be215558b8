"""`otel-prefixcache demo`: example agents, the real SDKs and a simulated provider."""
