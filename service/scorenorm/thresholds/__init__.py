"""Finds the threshold that meets a target, and applies it to normalized scores."""
