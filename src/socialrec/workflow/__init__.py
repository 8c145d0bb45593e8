"""The orchestration behind the pipeline, `run`, `fit`, `tune`, the study and the benchmarks."""

DEFAULT_TRIAL_COUNT = 8
"""How many settings `tune` tries. It stands here so that `socialrec --help` imports nothing."""
