"""A suite is a module with `rows()`, which yields `Row`s, or with `report()`, which prints and returns its own figures."""
