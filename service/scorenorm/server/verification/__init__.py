"""Verification: from an attempt to a decision."""
