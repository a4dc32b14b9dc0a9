"""A math agent. It reads an expression as a syntax tree, and never runs it as code."""

import ast
import operator
from decimal import Decimal

from flask import Flask

from a2a_flask import Agent, AgentSkill, Failed, Rejected

MAX_LENGTH = 200
OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}

agent = Agent(
    "Calculator",
    "Does arithmetic with + - * / ** and brackets.",
    skills=[AgentSkill(id="math", examples=["2 * (3 + 4)"])],
)


def value_of(node):
    """Decimals have a bounded size, so 9 ** 9 ** 9 overflows rather than hanging the worker."""
    match node:
        case ast.Constant(number) if type(number) in (int, float):
            return Decimal(str(number))
        case ast.UnaryOp(ast.USub(), operand):
            return -value_of(operand)
        case ast.BinOp(left, sign, right) if type(sign) in OPERATORS:
            return OPERATORS[type(sign)](value_of(left), value_of(right))
    raise ValueError("not arithmetic")


@agent.handler
def calculate(turn):
    if len(turn.text) > MAX_LENGTH:
        return Rejected(f"An expression may have at most {MAX_LENGTH} characters.")
    try:
        return str(value_of(ast.parse(turn.text.strip(), mode="eval").body))
    except (SyntaxError, ValueError):
        return Rejected("I know only numbers, + - * / ** and brackets.")
    except ArithmeticError:
        return Failed("The result is undefined or too large.")


app = Flask(__name__)
app.config.from_prefixed_env()
app.register_blueprint(agent.blueprint)
