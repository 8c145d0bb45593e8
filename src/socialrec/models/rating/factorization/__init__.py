"""Matrix factorization models that train by SGD, in numba on one CPU thread."""
