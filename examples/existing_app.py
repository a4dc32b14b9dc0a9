"""An agent added to an app that has a factory, Flask-Login and CSRF protection.

Install:   pip install flask-login flask-wtf
Serve it:  FLASK_SECRET_KEY=change-me gunicorn -k gevent "examples.existing_app:create_app()"
Log in at http://localhost:8000 as demo, with the password demo. The page then shows a token.
Call it:   a2a-flask send --token TOKEN http://localhost:8000 "Who am I?"
"""

from dataclasses import dataclass

from flask import Blueprint, Flask, abort, current_app, redirect, render_template_string, request
from flask_login import LoginManager, UserMixin, current_user, login_user
from flask_wtf import CSRFProtect
from itsdangerous import BadData, URLSafeTimedSerializer
from werkzeug.security import check_password_hash, generate_password_hash

from a2a_flask import Agent, ApiKey, Bearer

# The app as it was.

PAGE = """<!doctype html><title>Account</title>
{% if token %}<p>Your token: <code>{{ token }}</code></p>{% else %}
<form method="post" action="/login">
  <input type="hidden" name="csrf_token" value="{{ csrf_token() }}">
  <label>Name <input name="name"></label>
  <label>Password <input name="password" type="password"></label>
  <button>Log in</button>
</form>{% endif %}"""


@dataclass
class User(UserMixin):
    id: str
    password_hash: str
    plan: str


USERS = {"demo": User("demo", generate_password_hash("demo"), plan="free")}

csrf = CSRFProtect()
logins = LoginManager()
logins.user_loader(USERS.get)
pages = Blueprint("pages", __name__)


def tokens():
    return URLSafeTimedSerializer(current_app.secret_key, salt="api-token")


@pages.get("/")
def home():
    token = current_user.is_authenticated and tokens().dumps(current_user.id)
    return render_template_string(PAGE, token=token)


@pages.post("/login")
def login():
    user = USERS.get(request.form["name"])
    if not (user and check_password_hash(user.password_hash, request.form["password"])):
        abort(401)
    login_user(user)
    return redirect("/")


# The agent.

agent = Agent("Account", "Answers questions about your account.")


@agent.authenticate(Bearer())
def user_with_token(token):
    try:
        return tokens().loads(token, max_age=24 * 3600)
    except BadData:
        return None


@agent.authenticate(ApiKey("session", location="cookie"))
def user_in_browser(cookie):
    return current_user.get_id()


@agent.handler
def describe_account(turn):
    # A turn outlives its request. It has an app context, but no current_user.
    user = USERS[turn.caller]
    return f"You are {user.id}, on the {user.plan} plan."


def create_app():
    app = Flask(__name__)
    app.config.from_prefixed_env()
    csrf.init_app(app)
    logins.init_app(app)
    app.register_blueprint(pages)

    app.register_blueprint(agent.blueprint, url_prefix="/agent")
    # The agent takes only JSON, which another site cannot post unless you allow it by CORS.
    csrf.exempt(agent.blueprint)
    return app
