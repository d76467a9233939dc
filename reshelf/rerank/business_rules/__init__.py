"""The business rules of a shop, applied after the reranker."""
