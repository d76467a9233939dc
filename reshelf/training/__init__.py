"""Pipeline training by replaying the event log, in one process or on a Dask cluster."""
