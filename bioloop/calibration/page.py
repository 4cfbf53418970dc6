"""Writes an HTML page from a template. `page.html` gives all of them one look."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from bioloop.storage import write_atomically


def write_page(path: Path, template: str, **context: object) -> None:
    """`template` is a path within the package. Whatever is put into it stays text."""
    pages = Environment(
        loader=PackageLoader("bioloop", ""), autoescape=True, undefined=StrictUndefined
    )
    write_atomically(path, pages.get_template(template).render(context).encode(errors="replace"))
