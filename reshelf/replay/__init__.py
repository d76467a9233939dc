"""Point-in-time reconstruction of the state, for training and evaluation."""
