"""Saved files to exchanges or turns."""
