"""Registration, export and deletion of scores."""
