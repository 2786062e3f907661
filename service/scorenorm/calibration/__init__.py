"""Fits a scorer and a decision rule to a target, and estimates their error rates."""
