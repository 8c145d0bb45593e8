"""The HTTP server of `socialrec serve`. Its libraries are the extra `serve`."""
