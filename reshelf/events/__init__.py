"""Events and items: their schema, normalization and validation, and a simulator that generates them."""
