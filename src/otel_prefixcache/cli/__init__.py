"""The `otel-prefixcache` command."""
