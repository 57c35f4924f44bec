"""Choosing among configurations by timing them, and keeping the results."""
