"""Answers from any model, by index: predictions, lists, explanations and new users."""
