"""Loading and saving named tensors."""
