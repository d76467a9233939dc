"""Domain-independent utilities and data structures."""
