"""The Elasticsearch-compatible proxy."""
