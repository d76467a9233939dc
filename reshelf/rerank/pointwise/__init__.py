"""Rerankers that classify each item as purchased or not."""
