"""A graph for the LangGraph server, which has no A2A client."""

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import interrupt


def ask(message: str) -> str:
    """Ask the user."""
    return interrupt(message)


model = ChatOpenAI(model="fake").bind_tools([ask])


async def think(state):
    return {"messages": [await model.ainvoke(state["messages"])]}


builder = StateGraph(MessagesState).add_node(think).add_node(ToolNode([ask]))
builder.add_edge(START, "think").add_conditional_edges("think", tools_condition)
graph = builder.add_edge("tools", "think").compile()
