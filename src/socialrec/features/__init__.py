"""Arrays that are derived from a dataset."""
