"""Calibrations, the policies that activate them, and evaluations."""
