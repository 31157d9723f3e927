"""Pack gresgen.node and pynvml into one Python program, so that nodes install nothing."""

import ast
import functools
import importlib.util
import re
from collections.abc import Iterator
from pathlib import Path

from gresgen.common.vendors import VENDORS

_IMPORT = re.compile(r"(?m)^ *(?:import (gresgen[\w.]*)|from (gresgen[\w.]*) import (\([^)]*\)|[\w, ]*))")
# The probe imports each vendor's module by its name.
_PROBE = "gresgen.node.probe"
_CHANGING_STEPS = "gresgen.node.agent.changing_steps"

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

from gresgen.node.{job}.main import main

main({argument})
"""

_QUICK_TYPING = '''\
"""What this program needs of typing, which takes longer to import than Python takes to start."""


class Annotation:
    def __getitem__(self, parameters):
        return self


class NamedTuple:
    """Its fields are given and read only by name."""

    def __init__(self, **fields):
        vars(self).update(fields)


AbstractSet = Any = Callable = Dict = FrozenSet = Iterable = Iterator = Annotation()
List = Optional = Sequence = Set = Tuple = Union = Annotation()
TypeVar = str
'''


def program(job: str, argument: str | None = None) -> str:
    """Source text that calls main() of gresgen.node.<job>.main."""
    return _LOADER.format(sources=_table_of(job), job=job, argument="" if argument is None else ascii(argument))


def reading_agent(argument: str) -> str:
    """The agent for the steps that only read, which every play runs. It has no other step, and no typing."""
    sources = _table_of("agent", has_typing=False, left_out=_CHANGING_STEPS)
    return _LOADER.format(sources=sources, job="agent", argument=ascii(argument))


@functools.cache
def quick_program(job: str) -> str:
    """As `program`, for a job that must start quickly. It has no typing."""
    return _LOADER.format(sources=_table_of(job, has_typing=False), job=job, argument="")


@functools.cache
def _table_of(job: str, has_typing: bool = True, left_out: str | None = None) -> str:
    sources = _sources(f"gresgen.node.{job}.main", left_out)
    # Code for nodes must write each use in this way.
    if used := {name for text in sources.values() for name in re.findall(r"\bpynvml\.(\w+)", text)}:
        sources["pynvml"] = _pynvml(used)
    return _table(sources if has_typing else _without_typing(sources))


def _without_typing(sources: dict[str, str]) -> dict[str, str]:
    texts = {
        name: text.replace("\nfrom typing import ", "\nfrom gresgen.typing import ") for name, text in sources.items()
    }
    return texts | {"gresgen.typing": _QUICK_TYPING}


def _sources(main: str, left_out: str | None) -> dict[str, str]:
    """The text of each module that `main` reaches by imports, by name. A package's own text is empty."""
    sources: dict[str, str] = {}
    pending = [main]
    while pending:
        name = pending.pop()
        if name in sources or name == left_out or (text := _text_of(name)) is None:
            continue
        sources[name] = text
        pending += [name.rpartition(".")[0] or name, *_imported(text)]
        if name == f"{_PROBE}.main":
            pending += [f"{_PROBE}.{vendor}" for vendor in VENDORS]
    return sources


@functools.cache
def _text_of(name: str) -> str | None:
    path = Path(__file__).parents[1].joinpath(*name.split("."))
    if path.with_suffix(".py").exists():
        return path.with_suffix(".py").read_text("utf-8")
    return "" if path.is_dir() else None


def _imported(text: str) -> Iterator[str]:
    """Each name that may be a module of ours which this text imports, also inside its functions."""
    for whole, module, listed in _IMPORT.findall(text):
        yield whole or module
        yield from (f"{module}.{name}" for name in re.findall(r"[(,]\s*(\w+)", f",{listed}"))


def _table(sources: dict[str, str]) -> str:
    return "\n".join(f"{name!r}: {_literal(text)}," for name, text in sorted(sources.items()))


def _literal(text: str) -> str:
    """A string literal that keeps the text's lines, so that an admin can read the installed program."""
    escaped = text.replace("\\", "\\\\").replace("'''", "\\'\\'\\'")
    return f"'''{escaped.encode('ascii', 'backslashreplace').decode()}'''"


@functools.cache
def _whole_pynvml() -> tuple[str, list[ast.stmt]]:
    spec = importlib.util.find_spec("pynvml")
    text = Path(str(spec and spec.origin)).read_text("utf-8")
    return text, ast.parse(text).body


def _pynvml(used: set[str]) -> str:
    """Cut pynvml down to its licence and what `used` reaches. Compiling all of it costs more than the whole probe."""
    text, statements = _whole_pynvml()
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
