"""What every pass shares: symbols, dimensions and their prover, element types, types and the builtins."""
