"""A refund that waits for a manager and asks a question, while its server is killed twice.

Run it:  python -m examples.refund
"""

import secrets
import time
from datetime import timedelta

import requests
from flask import Flask, abort, current_app, request

from a2a_flask import Agent, Client, Rejected, current_turn
from examples.launch import Server, run

ORDERS = {"A-17": {"item": "a teapot", "total": 40}, "B-42": {"item": "a sofa", "total": 900}}

agent = Agent("Refunds", "Pays back the price of an order.")


def look_up(number):
    print(f"[shop] looking up order {number}", flush=True)
    return ORDERS.get(number)


def pay(account, amount):
    # A real bank would take the key, and pay once however often it is sent.
    key = current_turn().step_key
    print(f"[bank] paying {amount} to {account}", flush=True)
    return f"Paid {amount} to {account}, reference {key[-6:]}."


@agent.handler(retries=2)
def refund(turn):
    # After each wait this runs again from the top, and a finished step just returns its result.
    order = turn.step("look up", look_up, turn.text)
    if order is None:
        return Rejected("There is no such order.")
    if order["total"] > 100:
        status = f"Waiting for a manager to approve {order['total']} for {order['item']}."
        try:
            verdict = turn.wait_for("approval", timeout=timedelta(days=3), status=status)
        except TimeoutError:
            return Rejected("No manager answered in three days.")
        if not verdict["approved"]:
            return Rejected("A manager said no.")
    account = turn.ask("To which account?").text
    return turn.step("pay", pay, account, order["total"], retries=5, retry_on=ConnectionError)


app = Flask(__name__)
app.config.from_prefixed_env()
app.register_blueprint(agent.blueprint)


@app.post("/refunds/<task_id>/approve")
def approve(task_id):
    # The caller knows its task's id, so this view needs a login of its own.
    key, given = current_app.config.get("MANAGER_KEY"), request.headers.get("X-Manager-Key", "")
    if not key or not secrets.compare_digest(given.encode(), str(key).encode()):
        abort(403)
    return ("", 204) if agent.tasks.wake(task_id, "approval", {"approved": True}) else ("", 409)


def main():
    key = secrets.token_urlsafe()
    with Server("examples.refund:app", MANAGER_KEY=key) as server, Client(server.url) as client:

        def show(task):
            print(f"{task.state}: {task.text or task.status.message.text}")

        def crash():
            print(f"--- kill -9 of gunicorn (pid {server.pid}); a new one starts")
            server.kill()
            server.start()

        task = client.send("B-42", wait=False)
        while not task.status.message:
            time.sleep(0.05)
            task = client.get_task(task)
        show(task)
        crash()
        print("--- a manager approves")
        approval = f"{server.url}/refunds/{task.id}/approve"
        requests.post(approval, headers={"X-Manager-Key": key}, timeout=30).raise_for_status()
        show(task := client.wait(task))
        crash()
        print("--- the customer answers")
        show(client.send("Savings", task=task))


if __name__ == "__main__":
    run(main)
