"""Explain an error or a warning, with a wrong and a mended example.

CODE is what a message shows in brackets. With none, lists all codes.

examples:
  tgc explain axis-mismatch
  tgc explain
"""

import re
from argparse import ArgumentParser, Namespace
from difflib import get_close_matches
from pathlib import Path
from textwrap import indent

from tgc._errors import UsageError
from tgc.cli.report import SUCCESS, coloured

_PAGES = Path(__file__).with_name("pages")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("code", nargs="?", metavar="CODE", help="such as axis-mismatch")


def run(arguments: Namespace) -> int:
    known = codes()
    if arguments.code is None:
        width = max(map(len, known))
        for code in known:
            print(f"{code:{width}}  {page(code).splitlines()[0].removeprefix('# ')}")
        return SUCCESS
    # It may have been copied with more of its message, as in `error[axis-mismatch]:`.
    code = re.sub(r".*\[|\].*", "", arguments.code).lower().replace("_", "-")
    if code not in known:
        guess = "".join(f"did you mean `{near}`? " for near in get_close_matches(code, known, 1))
        raise UsageError(f"there is no code `{arguments.code}`; {guess}`tgc explain` lists them all")
    title, _, body = page(code).removeprefix("# ").partition("\n")
    print(coloured(f"{code}: {title}", "bold"))
    print(re.sub(r"(?ms)^```.*?\n(.*?)^```\n", lambda block: indent(block[1], "    "), body), end="")
    return SUCCESS


def codes() -> list[str]:
    return sorted(path.stem for path in _PAGES.glob("*.md"))


def page(code: str) -> str:
    """Markdown: a title, an explanation, then the two examples."""
    return (_PAGES / f"{code}.md").read_text("utf-8")
