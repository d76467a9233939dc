"""The Dask implementation of the replay executor."""
