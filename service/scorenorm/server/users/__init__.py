"""User profiles, the ranking, score distributions and erasure."""
