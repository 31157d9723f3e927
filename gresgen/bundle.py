"""Pack gresgen.node and pynvml into one Python program, so that nodes install nothing."""

import ast
import functools
import importlib.util
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

# The packages of each program. Each may import only those before it.
_PROBE = ("common", "node.shared", "node.probe")
PACKAGES = {
    "boot": (*_PROBE, "node.boot"),
    "agent": (*_PROBE, "node.boot", "node.agent"),
    "job": (*_PROBE, "node.job"),
}
_IMPORT_FROM_COMMON = re.compile(r"from gresgen\.common(?:\.(\w+) import| import (\([^)]*\)|.*))")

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
    """The agent for the steps that only read, which every play runs. It has no boot check and no typing."""
    return _LOADER.format(sources=_table_of_reading_agent(), job="agent", argument=ascii(argument))


@functools.cache
def _table_of(job: str) -> str:
    return _table(_sources(PACKAGES[job]))


@functools.cache
def _table_of_reading_agent() -> str:
    return _table(_without_typing(_sources((*_PROBE, "node.agent"))))


def _without_typing(sources: dict[str, str]) -> dict[str, str]:
    texts = {
        name: text.replace("\nfrom typing import ", "\nfrom gresgen.typing import ") for name, text in sources.items()
    }
    return texts | {"gresgen.typing": _QUICK_TYPING}


@functools.cache
def quick_program(job: str) -> str:
    """As `program`, for a job that must start quickly. It has only the modules that its main imports, and no typing."""
    sources: dict[str, str] = {}
    pending = [f"gresgen.node.{job}.main"]
    while pending:
        name = pending.pop()
        path = Path(__file__).parents[1].joinpath(*name.split("."))
        if name in sources or not (path.is_dir() or path.with_suffix(".py").exists()):
            continue
        text = "" if path.is_dir() else path.with_suffix(".py").read_text("utf-8")
        sources[name] = text
        pending.append(name.rpartition(".")[0] or name)
        pending += [each for each in _imported(ast.parse(text).body) if each.startswith("gresgen.")]
    return _LOADER.format(sources=_table(_without_typing(sources)), job=job, argument="")


def _imported(statements: Iterable[ast.AST]) -> Iterator[str]:
    """Each name that may be a module which these statements import, also inside their functions."""
    for statement in statements:
        match statement:
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(module=str(module), names=aliases):
                yield from (module, *(f"{module}.{alias.name}" for alias in aliases))
            case _:
                # No expression holds an import, and they are most of the tree.
                parts = ast.iter_child_nodes(statement)
                yield from _imported(part for part in parts if not isinstance(part, ast.expr))


def _sources(packages: tuple[str, ...]) -> dict[str, str]:
    """The text of every module in these packages, by name. A package's own text is empty."""
    top = Path(__file__).parent
    sources = {"gresgen": "", "gresgen.node": ""}
    for package in packages:
        sources[f"gresgen.{package}"] = ""
        for path in top.joinpath(*package.split(".")).glob("[!_]*.py"):
            sources[f"gresgen.{package}.{path.stem}"] = path.read_text("utf-8")
    sources = _without_unused_common(sources)
    sources["pynvml"] = _pynvml(frozenset().union(*map(_used_of_pynvml, sources.values())))
    return sources


def _without_unused_common(sources: dict[str, str]) -> dict[str, str]:
    used = {name: text for name, text in sources.items() if not name.startswith("gresgen.common.")}
    pending = list(used.values())
    while pending:
        for module, listed in _IMPORT_FROM_COMMON.findall(pending.pop()):
            for name in (f"gresgen.common.{word}" for word in re.findall(r"\w+", module or listed)):
                if name in sources and name not in used:
                    used[name] = sources[name]
                    pending.append(sources[name])
    return used


@functools.cache
def _used_of_pynvml(text: str) -> frozenset[str]:
    """Each NAME of a pynvml.NAME. So code for nodes must write each use in that way."""
    if "pynvml." not in text:
        return frozenset()
    attributes = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Attribute))
    return frozenset(each.attr for each in attributes if isinstance(each.value, ast.Name) and each.value.id == "pynvml")


def _table(sources: dict[str, str]) -> str:
    return "\n".join(f"{name!r}: {_literal(text)}," for name, text in sorted(sources.items()))


def _literal(text: str) -> str:
    """A string literal that keeps the text's lines, so that an admin can read the installed program."""
    escaped = text.replace("\\", "\\\\").replace("'''", "\\'\\'\\'")
    return f"'''{escaped.encode('ascii', 'backslashreplace').decode()}'''"


@functools.cache
def _pynvml(used: frozenset[str]) -> str:
    """Cut pynvml down to its licence and what `used` reaches. Compiling all of it costs more than the whole probe."""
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
