PYTHON ?= python3
VENV := .venv

.PHONY: test demo bench

test: $(VENV)/bin/tox
	$(VENV)/bin/tox run-parallel --parallel 2 --parallel-live

bench: $(VENV)/bin/tox
	$(VENV)/bin/tox -e bench

demo: $(VENV)/bin/a2a-flask
	$(VENV)/bin/python -m examples.demo

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/bin/tox: | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet tox

$(VENV)/bin/a2a-flask: setup.cfg | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable .
	touch $@
