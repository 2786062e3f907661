"""Error rates and costs, on held-out or evaluation scores."""
