"""The `tgc` command."""
