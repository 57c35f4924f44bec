"""What `tgc compile --standalone` copies into a file. It uses no global name, which may be the user's."""


def install(package: str, sources: dict[str, str]) -> None:
    """Lets Python import `package` from `sources`, which has the text of each module by its path."""
    import builtins
    import importlib.abc
    import importlib.machinery
    import io
    import linecache
    import sys
    import types

    def path_of(name: str) -> str | None:
        root, _, rest = name.partition(".")
        stem = rest.replace(".", "/")
        found = [path for path in (f"{stem}.py", f"{stem}/__init__.py".lstrip("/")) if path in sources]
        return found[0] if root == package and found else None

    class Bundle(importlib.abc.MetaPathFinder, importlib.abc.Loader):
        def find_spec(self, name: str, *_: object, **__: object) -> importlib.machinery.ModuleSpec | None:
            path = path_of(name)
            return importlib.machinery.ModuleSpec(name, self, is_package=path.endswith("__init__.py")) if path else None

        def get_source(self, name: str) -> str:
            return sources[path_of(name) or name]

        def exec_module(self, module: types.ModuleType) -> None:
            # Triton reads the source of a kernel, so `inspect` must be able to find it.
            text, file = self.get_source(module.__name__), f"<{package}>/{path_of(module.__name__)}"
            module.__file__ = file
            linecache.cache[file] = (builtins.len(text), None, io.StringIO(text).readlines(), file)
            builtins.exec(builtins.compile(text, file, "exec", dont_inherit=True), module.__dict__)

    if package not in sys.modules:
        sys.meta_path.append(Bundle())
