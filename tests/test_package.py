import shutil
import subprocess
import sys
import zipfile

from support import ROOT

import bioloop


def test_the_wheel_holds_the_whole_package_and_nothing_else(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "bioloop", source / "bioloop", ignore=shutil.ignore_patterns("__py*"))
    shutil.copytree(ROOT / "sims", source / "sims")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    expected = {str(p.relative_to(source)) for p in source.glob("bioloop/**/*") if p.is_file()}
    build = f"from setuptools.build_meta import build_wheel; build_wheel({str(tmp_path)!r})"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.name.split("-")[1] == bioloop.__version__
    assert {n for n in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in n} == expected


def test_every_public_name_loads():
    assert all(callable(getattr(bioloop, name)) for name in bioloop.__all__)
