"""Fingerprints, sessions, causes and patterns. No I/O, clock, SDK or OpenTelemetry."""
