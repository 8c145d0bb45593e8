"""Reading, downloading, filtering and splitting ratings and links."""
