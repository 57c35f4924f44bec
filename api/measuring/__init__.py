"""What a call costs: its time and work for `tgc bench`, and its compiled kernels for `tgc inspect`."""
