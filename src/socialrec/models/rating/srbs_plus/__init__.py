"""sr-bs-plus, the default model."""
