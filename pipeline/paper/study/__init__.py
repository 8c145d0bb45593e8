"""The experiments of both papers: their runs, the tests of their claims, and the report."""
