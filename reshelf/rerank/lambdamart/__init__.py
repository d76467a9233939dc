"""The default trainable reranker."""
