"""Finished turns to a terminal report, a page or JSON, and the readers of saved turns."""
