"""Other frameworks' servers and clients, against ours. Each has a tox environment: `tox -m peers`.

Each peer is a program. ``serve PORT VARIANT`` runs its server. ``call URL VARIANT TEXT...`` sends
the texts in turn with its client, and prints a JSON list of the answers.
"""
