"""Per-system settings for the attempt limit and the decision log."""
