"""The library: scorenorm without a server. It runs the service's code, and gives the same results."""
