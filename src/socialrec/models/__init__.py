"""The models, and how a name and settings become one."""
