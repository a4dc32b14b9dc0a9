"""An MCP server on standard input and output."""

from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("archive", log_level="CRITICAL")


@server.tool()
async def search(query: str, context: Context) -> str:
    if query == "fail":
        raise ValueError("No such shelf")
    await context.report_progress(1, 2, f"Reading about {query}")
    return f"Found {query}"


if __name__ == "__main__":
    server.run()
