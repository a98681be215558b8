global:
  evaluation_interval: 15s

otlp:
  # The dashboards and rules expect these names: prefixcache.tokens is prefixcache_tokens_total.
  translation_strategy: UnderscoreEscapingWithSuffixes
  # Makes it a label of every series, so that deploys can be compared.
  promote_resource_attributes: [service.version]

storage:
  tsdb:
    out_of_order_time_window: 30m # pushed samples can arrive late

rule_files:
  - alerts/*.yaml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]
