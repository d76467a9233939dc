"""The types that callers and plug-ins write against: requests, responses, configuration and component lookup."""
