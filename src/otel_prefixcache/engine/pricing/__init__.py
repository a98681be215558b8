"""What a call and a task cost."""
