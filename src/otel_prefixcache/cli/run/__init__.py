"""`otel-prefixcache run`: instruments a program and gathers its turns with no collector."""
