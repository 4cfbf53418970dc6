"""Packs the agent into one file that a device's own Python can run."""

import io
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import bioloop
from bioloop.errors import InputError
from bioloop.storage import write_atomically

_SOURCES = (
    "__init__",
    "errors",
    "overrides",
    "running",
    "storage",
    "rig/*",
    "protocol/*",
    "arrays/*",
    "device/*",
)


def write_bundle(path: Path) -> None:
    if path.suffix != ".pyz" or not path.parent.is_dir():
        raise InputError(f"--bundle {path}: give a name ending in .pyz, in a folder that exists")
    package, content = Path(bioloop.__file__).parent, io.BytesIO()
    with ZipFile(content, "w", ZIP_DEFLATED, strict_timestamps=False) as archive:
        archive.write(package / "device" / "__main__.py", "__main__.py")
        for pattern in _SOURCES:
            for source in sorted(package.glob(f"{pattern}.py")):
                archive.write(source, source.relative_to(package.parent))
    write_atomically(path, content.getvalue())
