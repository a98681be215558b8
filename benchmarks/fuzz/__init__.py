"""Mutated, truncated and deeply nested input. Each target's `check(seed)` raises on a fault."""
