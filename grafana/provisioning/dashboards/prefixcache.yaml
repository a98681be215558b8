apiVersion: 1

providers:
  - name: otel-prefixcache
    type: file
    folder: Prompt cache
    options:
      path: /etc/grafana/dashboards
