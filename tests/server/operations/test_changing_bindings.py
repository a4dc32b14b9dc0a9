"""A task that changes hands between bindings."""

import io

from a2a_flask import Client, InputRequired


def test_a_reply_over_any_binding_can_get_a_file(rig, reach, serve, stack, tmp_path):
    def handler(turn):
        return turn.file(io.BytesIO(b"a,b")) if turn.text == "csv" else InputRequired("Format?")

    app = rig(handler).app
    by_http = stack.enter_context(Client(serve(app)))
    task = reach(app)().send("csv", task=by_http.send("Export"))
    saved = by_http.download(task.artifacts[0].parts[0], tmp_path, any_origin=True)
    assert saved.read_bytes() == b"a,b"
