"""Whether a function agrees with a reference, given how their types round."""
