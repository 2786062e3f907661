"""Checks whether the stated error rates still hold, and counts the traffic for that."""
