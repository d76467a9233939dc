"""Personalized search: engine backends, stable pagination and the Elasticsearch-compatible proxy."""
