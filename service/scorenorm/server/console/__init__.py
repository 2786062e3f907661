"""The admin pages, and the report that shares their charts."""
