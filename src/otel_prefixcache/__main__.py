from otel_prefixcache.cli.app import app

app(prog_name="otel-prefixcache")
