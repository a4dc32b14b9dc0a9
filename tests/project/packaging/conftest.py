"""The sdist, the wheel made from it, and a fresh environment with only the base install.

No package index is needed: the dependencies are linked in from the environment of the tests.
"""

import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib.metadata import PathDistribution, distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.project.packaging.commands import run
from tests.support.databases import missing
from tests.support.servers import ROOT


@pytest.fixture(scope="session")
def tracked_files():
    if not ((ROOT / ".git").exists() and shutil.which("git")):
        missing("this is not a git checkout")
    names = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True).split("\0")
    return {name for name in names if (ROOT / name).is_file()}


@pytest.fixture(scope="session")
def dist(tracked_files, tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for name in tracked_files:
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name)
    run(sys.executable, "-m", "build", "--no-isolation", cwd=source)
    return source / "dist"


@pytest.fixture(scope="session")
def wheel(dist):
    (path,) = dist.glob("*.whl")
    return path


@pytest.fixture(scope="session")
def python(wheel, tmp_path_factory):
    """The interpreter of the fresh environment."""
    home = tmp_path_factory.mktemp("venv")
    venv.create(home, symlinks=True)
    site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    (metadata,) = (p for p in zipfile.Path(wheel).iterdir() if p.name.endswith(".dist-info"))
    for dependency in dependencies(PathDistribution(metadata)):
        link(dependency, site_packages)
    python = home / "bin/python"
    pip = [sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check"]
    run(*pip, "--python", python, "install", "--no-index", wheel, cwd=home)
    return python


def dependencies(package, extras=()):
    """The installed distributions that a package needs, directly or not."""
    for requirement in map(Requirement, package.requires or ()):
        marker = requirement.marker
        if not marker or any(marker.evaluate({"extra": extra}) for extra in ["", *extras]):
            yield (found := distribution(requirement.name))
            yield from dependencies(found, requirement.extras)


def link(package, site_packages):
    for file in package.files:
        target = site_packages / file
        if ".." not in file.parts and not target.is_symlink():
            target.parent.mkdir(parents=True, exist_ok=True)
            target.symlink_to(file.locate())
