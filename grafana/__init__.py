"""The dashboards, rules and stack config, and the Python that generates the first two."""
