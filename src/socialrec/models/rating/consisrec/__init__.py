"""ConsisRec, and its neighbor sampler."""
