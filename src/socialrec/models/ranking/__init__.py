"""Models that rank items and predict no ratings."""
