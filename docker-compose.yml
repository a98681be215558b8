# `docker compose up`, then open http://localhost:3000. See docs/stack.md.
name: otel-prefixcache

services:
  collector:
    image: otel/opentelemetry-collector-contrib:0.165.0
    command: [--config=/etc/otelcol/config.yaml]
    environment:
      # These are the container's interfaces. The host publishes them on loopback only.
      OTLP_GRPC_LISTEN: 0.0.0.0:4317
      OTLP_HTTP_LISTEN: 0.0.0.0:4318
      PROMETHEUS_OTLP_URL: http://prometheus:9090/api/v1/otlp
      TEMPO_OTLP_URL: http://tempo:4318
    ports:
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
    volumes:
      - ./collector-config.yaml:/etc/otelcol/config.yaml:ro
    depends_on: [prometheus, tempo]

  prometheus:
    image: prom/prometheus:v3.16.0
    command:
      - --config.file=/etc/prometheus/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --web.external-url=http://localhost:9090
      - --web.enable-otlp-receiver
      - --enable-feature=exemplar-storage
      # Starts each series at zero. Without it, a process's first export counts for nothing.
      - --enable-feature=created-timestamp-zero-ingestion
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./grafana/services/prometheus.yaml:/etc/prometheus/prometheus.yaml:ro
      - ./grafana/alerts:/etc/prometheus/alerts:ro
      - prometheus:/prometheus

  alertmanager:
    image: prom/alertmanager:v0.35.0
    command:
      - --config.file=/etc/alertmanager/alertmanager.yaml
      - --storage.path=/alertmanager
      - --web.external-url=http://localhost:9093
      - --cluster.listen-address=
    ports:
      - 127.0.0.1:9093:9093
    volumes:
      - ./grafana/services/alertmanager.yaml:/etc/alertmanager/alertmanager.yaml:ro
      - alertmanager:/alertmanager

  tempo:
    image: grafana/tempo:3.1.1
    command: [-config.file=/etc/tempo.yaml]
    volumes:
      - ./grafana/services/tempo.yaml:/etc/tempo.yaml:ro
      - tempo:/var/tempo

  grafana:
    image: grafana/grafana:13.3.2
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_ADMIN_PASSWORD:-admin}
      GF_AUTH_ANONYMOUS_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/overview.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_AUTO_UPDATE: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on: [prometheus, tempo, alertmanager]

  # Session state that workers share: set OTEL_PREFIXCACHE_STORE=valkey://127.0.0.1:6379.
  valkey:
    image: valkey/valkey:9.1.0
    # When it is full, it forgets the idlest sessions. It writes nothing to disk.
    command:
      - valkey-server
      - --maxmemory
      - 256mb
      - --maxmemory-policy
      - allkeys-lru
      - --save
      - ""
      - --appendonly
      - "no"
    ports:
      - 127.0.0.1:6379:6379

volumes:
  alertmanager:
  grafana:
  prometheus:
  tempo:
