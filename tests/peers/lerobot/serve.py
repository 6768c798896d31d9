"""Runs this folder's functions for the tests, since LeRobot takes seconds to load.

A line of JSON on standard input, [function, arguments], gets one in reply.
"""

import contextlib
import io
import json
import os
import sys
import traceback


def refuse_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemExit(f"something reached for the network: {event} {arguments}")


def tactus_policy(words):
    from tactus_policy.cli import main

    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = main(words)
        except SystemExit as usage_error:
            if not isinstance(status := usage_error.code, int):
                raise
    return {"status": status, "out": out.getvalue(), "err": err.getvalue()}


def serve():
    # Libraries print too, some of them from C.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    sys.addaudithook(refuse_network)

    import policies
    import recorder

    functions = {**vars(policies), **vars(recorder), "tactus_policy": tactus_policy}
    for line in sys.stdin:
        name, arguments = json.loads(line)
        try:
            reply = {"result": functions[name](**arguments)}
        except Exception:  # noqa: BLE001
            reply = {"failure": traceback.format_exc()}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    serve()
