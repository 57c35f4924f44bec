"""What `tgc.testing` and the commands `test`, `bench`, `inspect` and `compile --standalone` are built from."""
