"""Accuracy on real scores over HTTP: calibrated on the dev half, and evaluated on the eval half."""
