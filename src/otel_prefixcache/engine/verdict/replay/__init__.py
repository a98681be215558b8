"""What each fix is worth: a run's rows and times, replayed through a model of the cache."""
