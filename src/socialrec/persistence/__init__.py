"""Saved models, and their migration from earlier formats."""
