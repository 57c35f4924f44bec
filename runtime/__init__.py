"""What generated modules import. It knows nothing of the compiler."""
