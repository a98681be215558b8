"""Finished turns to a report: for a terminal, as a page, as Markdown or as JSON."""
