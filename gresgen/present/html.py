"""One self-contained HTML page from templates/html."""

from typing import Any

import jinja2

from gresgen.util.files import TEMPLATES


def page(name: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(f"{TEMPLATES}/html"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template(f"{name}.html.j2").render(**values)
