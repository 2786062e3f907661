"""Database access that all features share: tables, connections, bulk writes and migration."""
