route:
  receiver: default
  # One broken prompt can raise several alerts. They arrive as one notification.
  group_by: [job, gen_ai_request_model]

receivers:
  # Alerts show in Alertmanager and Grafana. To be told of them, add slack_configs,
  # email_configs or webhook_configs here.
  - name: default
