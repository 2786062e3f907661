"""Computes a normalized score from an attempt and the user's profile."""
