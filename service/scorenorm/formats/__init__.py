"""Parses score files and JSON bodies, and writes exports, for the service, the library and the CLI."""
