"""Detection delays and false alarms of the health checks, and the effect of retries on the FMR."""
