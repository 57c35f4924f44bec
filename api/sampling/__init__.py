"""Sample calls of a function, made from its signature alone, for `tgc test`, `tgc bench` and `tgc inspect`."""
