"""A suite is a module whose `rows()` yields `Row`s or `Figure`s. It may set a `MEAN_TARGET` for their ratios."""
