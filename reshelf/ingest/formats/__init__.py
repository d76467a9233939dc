"""Container formats and vendor schemas."""
