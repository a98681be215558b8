# Receives OTLP from your agents. Metrics go to Prometheus, and traces to Tempo.
# Set PROMETHEUS_OTLP_URL and TEMPO_OTLP_URL in the environment, as docker-compose.yml does.

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:OTLP_GRPC_LISTEN:-127.0.0.1:4317}
      http:
        endpoint: ${env:OTLP_HTTP_LISTEN:-127.0.0.1:4318}

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 512

exporters:
  # Pushed rather than scraped, so that a process that exports once and exits still counts.
  otlp_http/prometheus:
    endpoint: ${env:PROMETHEUS_OTLP_URL}
    sending_queue:
      num_consumers: 1 # keeps each series in order when a backlog drains
      batch: {}
  otlp_http/tempo:
    endpoint: ${env:TEMPO_OTLP_URL}
    sending_queue:
      batch: {}

service:
  telemetry:
    metrics:
      level: none
  pipelines:
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/prometheus]
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/tempo]
