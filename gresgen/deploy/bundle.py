"""Pack gresgen.node and pynvml into one Python program, so that nodes install nothing."""

import ast
import functools
import importlib.util
import itertools
import re
from pathlib import Path

import gresgen.node

_NODE_IMPORT = re.compile(r"^\s*from gresgen\.node(?:\.(\w+) import| import ([\w, ]+))", re.MULTILINE)

# A module is compiled only when it is imported.
_LOADER = """\
import sys


class Bundled:
    def find_spec(self, name, path=None, target=None):
        if name in SOURCES:
            return type(sys.__spec__)(name, self, is_package=not SOURCES[name])

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        exec(compile(SOURCES[module.__name__], module.__name__, "exec"), vars(module))


sys.meta_path.insert(0, Bundled())
SOURCES = {{
{sources}
}}

from {entry} import main

main({argument})
"""


def program(entry: str, argument: str | None = None) -> str:
    """Source text that calls main() of a module of gresgen.node."""
    return _LOADER.format(sources=_sources(entry), entry=entry, argument="" if argument is None else ascii(argument))


@functools.cache
def _sources(entry: str) -> str:
    folder = Path(gresgen.node.__file__).parent
    sources = {"gresgen": "", "gresgen.node": ""}
    pending = [entry.rpartition(".")[2]]
    while pending:
        name = pending.pop()
        if f"gresgen.node.{name}" not in sources:
            text = sources[f"gresgen.node.{name}"] = (folder / f"{name}.py").read_text("utf-8")
            pending += re.findall(r"\w+", " ".join(itertools.chain(*_NODE_IMPORT.findall(text))))
    sources["pynvml"] = _pynvml(frozenset(re.findall(r"\bpynvml\.(\w+)", "".join(sources.values()))))
    return "\n".join(f"{name!r}: {_literal(text)}," for name, text in sorted(sources.items()))


def _literal(text: str) -> str:
    """Keeps the lines, so that an admin can read the installed program."""
    escaped = text.replace("\\", "\\\\").replace("'''", "\\'\\'\\'")
    return f"'''{escaped.encode('ascii', 'backslashreplace').decode()}'''"


@functools.cache
def _pynvml(used: frozenset[str]) -> str:
    """NVIDIA's own text and licence, less what we never reach: compiling all of it costs more than the whole probe."""
    spec = importlib.util.find_spec("pynvml")
    text = Path(str(spec and spec.origin)).read_text("utf-8")
    statements = ast.parse(text).body
    defining: dict[str, list[ast.stmt]] = {}
    for statement in statements:
        for name in _names_bound(statement):
            defining.setdefault(name, []).append(statement)
    # Its error classes are made at import, from every NVML_ERROR_ name.
    pending = [*used, *(name for name in defining if name.startswith("NVML_ERROR_") or name in ("*", "<call>"))]
    kept = set()
    while pending:
        for statement in defining.pop(pending.pop(), ()):
            kept.add(statement)
            pending += [node.id for node in ast.walk(statement) if isinstance(node, ast.Name)]
    lines = text.split("\n")
    parts = lines[: statements[0].lineno - 1]
    for statement in filter(kept.__contains__, statements):
        first = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", ())])
        parts += lines[first - 1 : statement.end_lineno]
    return "\n".join([*parts, ""])


def _names_bound(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return [name]
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            return [alias.asname or alias.name.partition(".")[0] for alias in aliases]
        case ast.Assign(targets=targets):
            return [node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)]
        case ast.Expr(value=ast.Constant()):
            return []
        case _:
            return ["<call>"]
