"""Where the parse tables are kept, and their layout.

Lark takes longer to load and build the tables than a whole check may take, so they ship as JSON, with the hash of
the grammar that they came from. There is no cache to warm, to write or to trust.

- `states`: for each state, pairs of an action and the symbols that take it. An action `n >= 0` shifts to state `n`,
  and `~n` reduces by rule `n`. Keywords and punctuation go by their `spellings`.
- `rules`: the symbol made, the number of symbols taken, the builder's name, the positions of its arguments (null for
  an absent option), and those positions that hold a list to splice in.
"""

import zlib
from pathlib import Path

GRAMMAR = Path(__file__).with_name("tg.lark")
TABLES = Path(__file__).with_name("tables.json")

# In place of a builder's name: the rule stands for its one child, or for a list that its parent splices in.
PASS = "?"
SPLICE = "_"


def digest(grammar: str) -> int:
    return zlib.crc32(grammar.encode())
