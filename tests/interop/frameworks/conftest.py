from importlib.util import find_spec

# `tox -e frameworks` has them. There, collecting nothing would be a failure.
collect_ignore = [] if find_spec("pydantic_ai") else ["test_frameworks.py"]
