PYTHON ?= python3
VENV := .venv

.PHONY: test quick test-slow docs demo bench

test: $(VENV)/bin/uv
	$(VENV)/bin/tox run-parallel --parallel all --parallel-live

quick: $(VENV)/bin/uv
	$(VENV)/bin/tox run-parallel -e lint,quick --parallel all --parallel-live

test-slow: $(VENV)/bin/uv
	$(VENV)/bin/tox -e slow
	$(VENV)/bin/tox -e frameworks -- -m slow

docs: $(VENV)/bin/uv
	$(VENV)/bin/tox -e docs

bench: $(VENV)/bin/uv
	$(VENV)/bin/tox -e bench

demo: $(VENV)/bin/a2a-flask
	$(VENV)/bin/python -m examples.demo

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

# With tox-uv, tox makes its environments in seconds.
$(VENV)/bin/uv: | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet tox tox-uv

$(VENV)/bin/a2a-flask: setup.cfg | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable .
	touch $@
