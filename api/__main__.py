"""The `tgc` command as a process, which `python -m tgc` starts too."""

import gc
import sys


def main() -> int:
    # The compiler's classes and Lark's tables last for the whole run. Sweeping them is a quarter of a small check.
    gc.disable()
    from tgc import cli

    gc.freeze()
    gc.enable()
    return cli.main()


if __name__ == "__main__":
    sys.exit(main())
