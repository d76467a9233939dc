"""Parsers from raw cells to typed values."""
