"""Data structures for scores, trials and user profiles."""
