"""Cache rules, causes and patterns."""
