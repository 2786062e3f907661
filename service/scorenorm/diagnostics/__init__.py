"""Ranks and classifies users, and checks whether a calibration's error rates still hold."""
