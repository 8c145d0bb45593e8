"""Random draws that are pure functions of a key, in numba, torch and Triton.

A draw depends on (key, node) alone, so it is the same for any thread count, batch or device, and a
resumed run needs no saved generator.
"""
