"""Rerankers that need no training."""
