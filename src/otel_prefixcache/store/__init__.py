"""Where sessions' states live."""
