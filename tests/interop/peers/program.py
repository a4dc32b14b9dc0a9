"""The command line that the Python peers share."""

import asyncio
import json
import sys

import uvicorn


def main(make_app, call):
    command, where, variant, *texts = sys.argv[1:]
    if command == "serve":
        uvicorn.run(make_app(int(where), variant), host="127.0.0.1", port=int(where))
        return

    async def answers():
        return [answer async for answer in call(where, variant, texts)]

    print(json.dumps(asyncio.run(answers())))
