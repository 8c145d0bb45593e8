"""The public Python API. It translates between external ids and model indices."""
