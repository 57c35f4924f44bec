"""`python -m tgc` is the `tgc` command."""

import sys

from tgc.cli import main

if __name__ == "__main__":
    sys.exit(main())
