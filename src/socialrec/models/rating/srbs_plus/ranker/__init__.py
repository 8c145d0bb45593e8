"""The part of sr-bs-plus that ranks items."""
