"""Builds the files in grafana/alerts and grafana/dashboards."""
