"""`run --proxy`: sees the calls of programs that no hook reaches, on their way to the provider."""
