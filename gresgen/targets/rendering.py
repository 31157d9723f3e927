"""What a target is given to write with, and what it leaves behind."""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Any

import jinja2
from msgspec import Struct

from gresgen.common.ownership import MARK, is_ours
from gresgen.errors import GresgenError, printable
from gresgen.normalize.model import Fleet, Hardware
from gresgen.util.files import TEMPLATES
from gresgen.util.hostlist import fold

HEADER = f"# {MARK}. Change its facts or settings and render again; edits here are lost."


class LayoutError(Exception):
    """No right configuration exists for these nodes under these settings."""


class NodeRenderError(GresgenError):
    """An LayoutError, with the nodes that it is about."""

    def __init__(self, nodes: Iterable[str], cause: object) -> None:
        self.nodes, self.cause = set(nodes), printable(str(cause))
        super().__init__(f"{fold(self.nodes)}: {self.cause}")


class InstallLocation(Struct, frozen=True):
    """Where the role puts a file: `name` under one of the host's folders (see gresgen.deploy.places).

    With `merge`, the file there is the site's, and merge(theirs, ours) gives its new text. Such a file is left out
    where it does not exist, unless `create` is set and its folder does.
    """

    folder: str
    name: str
    merge: Callable[[str, str], str] | None = None
    create: bool = False


class File(Struct, frozen=True):
    """`path` is relative to OUT. `nodes` are the hosts that get it at `place`."""

    path: str
    text: str
    place: InstallLocation | None = None
    nodes: Collection[str] = ()
    mode: int = 0o644


class Rendering:
    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        # The fleet's files, and each node's own by its real path.
        self.files: list[File] = []
        self.node_files: defaultdict[str, list[File]] = defaultdict(list)
        self._warned: defaultdict[str, list[str]] = defaultdict(list)
        self._environment = _environment(fleet.site.templates)

    def classes_for(self, target: str) -> dict[Hardware, list[str]]:
        """The GPU nodes that the target is on for, with those that have lost their last GPU."""
        classes = ((hardware, names) for hardware, names in self.fleet.classes.items() if hardware.is_gpu_node)
        return {hardware: names for hardware, names in classes if target in hardware.settings.targets}

    def hosts_for(self, target: str) -> set[str]:
        """With those that have no GPU, such as the scheduler's server."""
        classes = self.fleet.classes.items()
        return {name for hardware, names in classes if target in hardware.settings.targets for name in names}

    def text(self, template: str, **values: Any) -> str:
        try:
            text = self._environment.get_template(f"{template}.j2").render(header=HEADER, **values)
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            line = f":{error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
            raise GresgenError(f"template {template}.j2{line}: {error}") from error
        if not is_ours(text[:1024].encode()):
            raise GresgenError(f"template {template}.j2: put {{{{ header }}}} on its first or second line")
        return text

    def add_to_nodes(self, nodes: Iterable[str], path: str, text: str, mode: int = 0o644) -> None:
        file = File(path, text, mode=mode)
        for node in nodes:
            self.node_files[node].append(file)

    def warn(self, nodes: Iterable[str], message: str) -> None:
        self._warned[message].extend(nodes)

    def warnings(self) -> list[str]:
        """Each stands once, for a folded list of nodes."""
        return [printable(f"{fold(nodes)}: {text}" if nodes else text) for text, nodes in self._warned.items()]


@functools.cache
def _environment(site_templates: str | None) -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader([site_templates, TEMPLATES] if site_templates else TEMPLATES, "utf-8-sig"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=bool(site_templates),
    )
