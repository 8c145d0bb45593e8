"""The contracts between the other packages, and what all of them need. It imports no torch."""
