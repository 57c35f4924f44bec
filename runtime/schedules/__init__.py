"""Running a `par for`: its table, the configurations that it admits, and the model that picks few of them."""
