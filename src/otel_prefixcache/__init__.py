"""Finds, explains and prices prompt-cache misses."""
