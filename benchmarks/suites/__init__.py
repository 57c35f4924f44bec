"""A suite is a module with `rows()`, which yields `Row`s, or `report()`, which prints and returns its own figures."""
