import os
from contextlib import aclosing

from flask import Flask
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from a2a_flask import Agent, Client, Role

ROLES = {Role.USER: "user", Role.AGENT: "assistant"}

expert = Client(os.environ["EXPERT_URL"])
agent = Agent("Guide", "Plans days out.")


@tool
def forecast(city: str, config: RunnableConfig) -> str:
    """Look up the weather in a city."""
    config["configurable"]["turn"].progress(f"Looking up {city}")
    return f"Sunny in {city}"


@tool
def ask_expert(question: str) -> str:
    """Ask the travel expert."""
    return expert.send(question).text


llm = ChatOpenAI(model=os.environ["OPENAI_MODEL"]).bind_tools([forecast, ask_expert])


async def think(state: MessagesState):
    return {"messages": [await llm.ainvoke(state["messages"])]}


graph = (
    StateGraph(MessagesState)
    .add_node("think", think)
    .add_node("tools", ToolNode([forecast, ask_expert]))
    .add_edge(START, "think")
    .add_conditional_edges("think", tools_condition)
    .add_edge("tools", "think")
    .compile()
)


@agent.handler
async def answer(turn):
    messages = [*turn.conversation(limit=20), turn.message]
    state = {"messages": [(ROLES[message.role], message.text) for message in messages]}
    run = graph.astream(state, {"configurable": {"turn": turn}}, stream_mode="messages")
    async with aclosing(run):
        async for chunk, source in run:
            if source["langgraph_node"] == "think":
                yield chunk.text


app = Flask(__name__)
app.config.from_prefixed_env()
app.register_blueprint(agent.blueprint)
