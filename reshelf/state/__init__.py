"""The in-memory materialized view of the event log."""
