"""The built-in candidate sources, one module for each family."""
