"""The torch building blocks of the networks."""
