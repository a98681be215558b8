"""Names the line of the user's program behind a miss. Never used on the production path."""
