"""API keys, authentication and authorization."""
