"""Stored decisions: listing, labelling, export and replay."""
