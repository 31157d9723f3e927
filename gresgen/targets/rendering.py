"""What a target is given to write with, and what it leaves behind."""

import copy
import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from msgspec import Struct

from gresgen.common.ownership import MARK, is_ours
from gresgen.errors import GresgenError, printable
from gresgen.normalize.model import Fleet, Hardware
from gresgen.targets.guards import Guard
from gresgen.targets.merging import FittedText
from gresgen.util.files import TEMPLATES
from gresgen.util.host_names import HostNames
from gresgen.util.hostlist import fold

HEADER = f"# {MARK}. Change its facts or settings and render again; edits here are lost."


class LayoutError(Exception):
    """No right configuration exists for these nodes under these settings."""


class NodeRenderError(GresgenError):
    """These nodes cannot be rendered. A play holds them back and goes on with the others."""

    def __init__(self, nodes: Iterable[str], cause: object) -> None:
        self.nodes, self.cause = set(nodes), printable(str(cause))
        super().__init__(f"{fold(self.nodes)}: {self.cause}")


class InstallLocation(Struct, frozen=True):
    """Where the role puts a file: `name` under the host's folder for the scheduler `target`.

    With `merge`, the file there is the site's, and merge(theirs, ours) gives its new text. Such a file is left out
    where it does not exist, unless `create` is set and its folder does. `path_key` is a key of the `places` option that
    gives the file another whole path.
    """

    target: str
    name: str
    merge: Callable[[str, str], str] | None = None
    create: bool = False
    path_key: str | None = None
    # For a file that lists the scheduler's nodes: gives their names from its text.
    node_names: Callable[[str], list[str]] | None = None
    # Where one of our rows speaks of many hosts: fit(theirs, ours, known hosts) gives the text to merge in our stead.
    fit: Callable[[str, str, HostNames], FittedText] | None = None


class File(Struct, frozen=True):
    """A rendered file. `path` is relative to OUT, and `nodes` are the hosts that get it at `place`."""

    path: str
    text: str
    place: InstallLocation | None = None
    nodes: Collection[str] = ()
    mode: int = 0o644


class Target(Struct, frozen=True):
    """One kind of output. A scheduler is rendered where the settings name it; the other targets always are."""

    name: str
    render: Callable[["Rendering"], None]
    # A scheduler's daemon on the nodes, which must start after the boot unit.
    daemon_unit: str = ""
    # Where a host keeps the scheduler's files, unless the role is told otherwise, and the files that go there.
    default_folder: str = ""
    locations: tuple[InstallLocation, ...] = ()
    # Every path that it can give to Rendering.add_to_nodes, so that a file no longer wanted is removed.
    node_paths: tuple[str, ...] = ()
    # Whether the scheduler sets a GPU's compute mode at each job's start.
    sets_modes_per_job: bool = False
    # For a file that allows no comment, and so no header: a regular expression for all of our text in it.
    unmarked_shape: str = ""
    # Where a node's daemon names itself: gives that name from the text of `own_name_file` and the host name.
    own_name: Callable[[str, str | None], str | None] | None = None
    own_name_file: str = ""
    # What it has to say against an install, and against a removal.
    install_guard: Guard | None = None
    removal_guard: Guard | None = None

    @property
    def is_scheduler(self) -> bool:
        return bool(self.daemon_unit)


class Rendering:
    """The files and warnings for a fleet. Each target's render function adds its own."""

    def __init__(
        self,
        fleet: Fleet,
        targets: Mapping[str, Target],
        only: str | None = None,
        maps_for: Collection[str] | None = None,
    ) -> None:
        self.fleet, self.targets, self.only = fleet, targets, only
        self.maps_for = fleet.nodes.keys() if maps_for is None else maps_for
        self._shapes = [target.unmarked_shape for target in targets.values() if target.unmarked_shape]
        # The fleet's files, and each node's own by its real path.
        self.files: list[File] = []
        self.node_files: defaultdict[str, list[File]] = defaultdict(list)
        # Files that are only written under OUT, for the admin to copy from.
        self.files_to_copy: list[File] = []
        # The files that all nodes with `image` have, by path.
        self.image_files: dict[str, File] = {}
        self._warned: defaultdict[str, list[str]] = defaultdict(list)
        self._fill = _template_filler(fleet.site.templates)

    def classes_for(self, target: str) -> dict[Hardware, list[str]]:
        """The GPU nodes that the target is on for, with those that have lost their last GPU."""
        classes = ((hardware, names) for hardware, names in self.fleet.classes.items() if hardware.is_gpu_node)
        return {hardware: names for hardware, names in classes if target in hardware.settings.targets}

    def hosts_for(self, target: str) -> set[str]:
        """The hosts that the target is on for, with those that have no GPU, such as the scheduler's server."""
        classes = self.fleet.classes.items()
        return {name for hardware, names in classes if target in hardware.settings.targets for name in names}

    def text(self, template: str, **values: Any) -> str:
        """Fill in templates/TEMPLATE.j2, or the site's own template of that name."""
        text = self._fill(template, {"header": HEADER, **values})
        if not is_ours(text[:1024].encode(), self._shapes):
            raise GresgenError(f"template {template}.j2: put {{{{ header }}}} on its first or second line")
        return text

    def add_to_nodes(self, nodes: Iterable[str], path: str, text: str, mode: int = 0o644) -> None:
        """`path` is the default one, which the setting programs_folder may move."""
        file = File(self.fleet.site.placed(path), text, mode=mode)
        for node in nodes:
            self.node_files[node].append(file)

    def with_files(self, files: list[File]) -> "Rendering":
        """A copy that has other files for the fleet."""
        other = copy.copy(self)
        other.files = files
        return other

    def warn(self, nodes: Iterable[str], message: str) -> None:
        self._warned[message].extend(nodes)

    def warnings(self) -> list[str]:
        """The warnings as text. Each stands once, for a folded list of nodes."""
        return [printable(f"{fold(nodes)}: {text}" if nodes else text) for text, nodes in self._warned.items()]


@functools.cache
def _template_filler(site_templates: str | None) -> Callable[[str, dict[str, Any]], str]:
    """Return a function that fills in a template. jinja2 is imported late, since checking settings needs none."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([site_templates, TEMPLATES] if site_templates else TEMPLATES, "utf-8-sig"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=bool(site_templates),
    )

    # jinja2 would chain these to each template's own, which makes up half of the cost of filling in a short one.
    environment.make_globals = lambda d: environment.globals  # type: ignore[method-assign]

    def fill(template: str, values: dict[str, Any]) -> str:
        try:
            return environment.get_template(f"{template}.j2").render(values)
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            line = f":{error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
            raise GresgenError(f"template {template}.j2{line}: {error}") from error

    return fill
