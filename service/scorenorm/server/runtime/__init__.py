"""Application state, executors, request batching and background tasks."""
