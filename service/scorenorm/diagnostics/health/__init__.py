"""Checks whether a calibration's stated error rates still hold.

A finding's status is worse than `ok` only on evidence that a stated rate is exceeded, that users are locked
out, or that no attempt can be decided. Any other finding is informational.
"""
