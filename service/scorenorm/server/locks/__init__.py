"""Account locks, set by an admin or by the attempt limit."""
