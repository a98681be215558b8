"""A package, so that the servers of conftest.py stop when its tests end."""
