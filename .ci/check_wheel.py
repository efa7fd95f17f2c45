"""Builds the wheel, and uses it outside the checkout with only its declared dependencies.

These are linked from the running environment, because installing torch again takes minutes.
"""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]


def needs(package: metadata.Distribution, extras: set[str]) -> Iterator[Requirement]:
    for each in map(Requirement, package.requires or []):
        if not each.marker or any(each.marker.evaluate({"extra": e}) for e in {"", *extras}):
            yield each


def link_dependencies(site: Path) -> None:
    (wheel,) = metadata.distributions(name="pyromix", path=[str(site)])
    waiting, seen = list(needs(wheel, set())), set()
    while waiting:
        if (requirement := waiting.pop()) in seen:
            continue
        seen.add(requirement)
        package = metadata.distribution(requirement.name)
        waiting += needs(package, requirement.extras)
        for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site / name).exists():
                (site / name).symlink_to(package.locate_file(name))


def sources(folder: Path) -> set[Path]:
    return {path.relative_to(folder) for path in (folder / "pyromix").rglob("*.py")}


with tempfile.TemporaryDirectory() as temporary:
    source, wheels, venv = (Path(temporary, name) for name in ("source", "wheels", "venv"))
    # From a copy, since setuptools would pack whatever an earlier build left in build/.
    shutil.copytree(ROOT / "pyromix", source / "pyromix")
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (site,) = venv.glob("lib/python*/site-packages")
    pip = sys.executable, "-m", "pip", "--quiet"
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", wheels, source], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", site, *wheels.iterdir()], check=True)
    assert sources(site) == sources(ROOT), sources(site) ^ sources(ROOT)
    link_dependencies(site)
    subprocess.run([venv / "bin/python", "-I", ROOT / ".ci/use_installed.py"], cwd=venv, check=True)
