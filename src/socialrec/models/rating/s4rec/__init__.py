"""S4Rec, and its TransH term."""
