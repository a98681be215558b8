"""Stable keys, and which earlier call a new one follows."""
