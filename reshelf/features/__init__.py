"""The feature groups: model inputs computed from a request context, one module for each group."""
