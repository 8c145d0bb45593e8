"""Rating and ranking metrics, and their statistical significance."""
