"""Turns a finished Turn into a span and metrics."""
