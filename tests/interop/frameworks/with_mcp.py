import os
import sys

import mcp
from flask import Flask

from a2a_flask import Agent, Failed

server = mcp.StdioServerParameters(command=sys.executable, args=[os.environ["MCP_SCRIPT"]])
agent = Agent("Librarian", "Searches the archive.")


@agent.handler
async def search(turn):
    async def report(done, total, message):
        turn.progress(message or "Searching")

    async with mcp.Client(server) as archive:
        result = await archive.call_tool("search", {"query": turn.text}, progress_callback=report)
    if result.is_error:
        return Failed("The archive could not be searched.")
    return "\n".join(part.text for part in result.content if part.type == "text")


app = Flask(__name__)
app.config.from_prefixed_env()
app.register_blueprint(agent.blueprint)
