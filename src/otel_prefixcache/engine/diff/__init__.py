"""Two prompts to every break between them."""
