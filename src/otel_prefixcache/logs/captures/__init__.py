"""Files in which other tools recorded model calls."""
