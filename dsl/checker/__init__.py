"""The type checker: from a root file's syntax tree to the typed IR. See Note [Rejection] for how it treats mistakes.

`program` orders the work, `modules` resolves items, `functions` checks one function, and `body` sends each node to its
rule. The rules are plain functions of a `Context`. The wording of every error is in `errors`.
"""
