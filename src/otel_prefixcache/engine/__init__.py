"""Exchange in, Turn out. No OpenTelemetry, clock or I/O."""
