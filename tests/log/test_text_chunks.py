"""A text chunk that is made from a template is the same as one that is made in full."""

from hypothesis import given, settings
from hypothesis import strategies as st

from a2a_flask.log import lifecycle
from a2a_flask.log.entries import TextChunks, chunk_entry
from a2a_flask.store.records import Scope

TEXTS = st.text() | st.text('"\\%b{}\n\u2028')


@settings(derandomize=True, deadline=None, database=None)
@given(context_id=TEXTS, artifact_id=TEXTS, text=TEXTS)
def test_both_give_the_same_bytes(context_id, artifact_id, text):
    row = lifecycle.new_row("task", Scope("agent"), context_id, 0)
    chunks = TextChunks(row, artifact_id)
    in_full = chunk_entry(row, chunks.artifact(text), append=True, last=False)
    assert chunks.entry(row.seq, text)[:3] == in_full[:3]
