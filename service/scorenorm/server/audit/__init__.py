"""The audit trail of changes by admins."""
