import re
import socket
import sys
import tarfile
import zipfile

import pytest

from tests.project.packaging.commands import environment, run
from tests.support.servers import ROOT, Process

README_BLOCKS = re.findall(
    r"^```python\n(.*?)^```", (ROOT / "README.md").read_text("utf-8"), re.M | re.S
)
README_URL = "http://localhost:8000"


def test_the_wheel_holds_the_whole_package_and_nothing_else(wheel, tracked_files):
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {name for name in tracked_files if name.startswith("a2a_flask/")}
    assert "a2a_flask/py.typed" in packed
    assert any(name.startswith("a2a_flask/server/console/static/") for name in packed)


def test_the_sdist_holds_the_docs_examples_and_tests(dist, tracked_files):
    (sdist,) = dist.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        packed = {name.partition("/")[2] for name in archive.getnames()}
    wanted = {
        name
        for name in tracked_files
        if name.startswith(("docs/", "examples/", "tests/", "tools/"))
    }
    assert (wanted | {"CHANGELOG.md", "Makefile", "tox.ini"}) - packed == set()


def test_the_base_install_gives_every_public_name_without_grpc_or_the_official_sdk(
    python, tmp_path
):
    code = """
from importlib.util import find_spec
from a2a_flask import *
from a2a_flask.protocol import *
from a2a_flask.testing import *
print([name for name in ("a2a", "a2a_flask", "google", "grpc") if find_spec(name)])
print(find_spec("a2a_flask").origin)
"""
    found, origin = run(python, "-c", code, cwd=tmp_path).splitlines()
    assert found == "['a2a_flask']"
    assert origin.startswith(str(python.parents[1]))


@pytest.fixture
def readme_server(python, tmp_path):
    (tmp_path / "app.py").write_text(README_BLOCKS[0], "utf-8")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        options = f"-k gevent -w 2 --no-control-socket -b fd://{listener.fileno()}"
        server = Process(
            [python, "-m", "gunicorn", *options.split(), "app:app"],
            tmp_path / "gunicorn.log",
            environment(),
            cwd=tmp_path,
            pass_fds=[listener.fileno()],
        )
    with server:
        yield url
    assert "Traceback" not in server.log


def test_the_readmes_client_and_command_call_the_readmes_server(python, readme_server, tmp_path):
    assert README_URL in README_BLOCKS[-1]
    code = README_BLOCKS[-1].replace(README_URL, readme_server)
    assert run(python, "-c", code, cwd=tmp_path) == "HELLO\n"
    command = python.with_name("a2a-flask")
    assert run(command, "send", readme_server, "hello", cwd=tmp_path).strip() == "HELLO"


def test_the_readmes_code_passes_strict_mypy_against_the_wheel(python, tmp_path):
    without_a_framework = (block for block in README_BLOCKS if "pydantic_ai" not in block)
    (tmp_path / "readme.py").write_text("\n".join(without_a_framework), "utf-8")
    mypy = [sys.executable, "-m", "mypy", "--strict", "--python-executable", python]
    assert "no issues found in 1 source file" in run(*mypy, "readme.py", cwd=tmp_path)
