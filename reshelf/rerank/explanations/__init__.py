"""Score attribution and visitor-facing reasons."""
