"""Definitions of systems: matchers and fusions."""
