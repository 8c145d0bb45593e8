"""Candidate generation and top-k selection."""
