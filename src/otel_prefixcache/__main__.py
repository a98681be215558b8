from otel_prefixcache.cli import app

app(prog_name="otel-prefixcache")
