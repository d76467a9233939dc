"""The database backends that order the log's records."""
