"""One adapter for each library that sends model calls without the Anthropic or OpenAI SDK."""
