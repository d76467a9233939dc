"""The components that one worker process runs."""
