"""Stage two: the rerankers, the constraints and business rules that follow them, and explanations."""
