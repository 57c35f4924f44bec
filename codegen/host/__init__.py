"""Host code as Python: expressions, function bodies, and the public functions that check their arguments."""
