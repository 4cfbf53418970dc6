"""The `bioloop` command."""
