"""An SMTP server for tests: smtp_server.py PORT FOLDER [CERTIFICATE KEY].

It saves each message in the folder. With a certificate it demands STARTTLS and a login.
"""

import json
import signal
import ssl
import sys
from pathlib import Path

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

port, folder, *tls = sys.argv[1:]


class Inbox:
    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("busy@"):
            return "451 Try again later"
        if address.startswith("nobody@"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        mail = {"to": envelope.rcpt_tos, "text": envelope.content.decode()}
        with Path(folder, "inbox").open("a") as inbox:
            inbox.write(json.dumps(mail) + "\n")
        return "250 OK"


def authenticate(server, session, envelope, mechanism, login):
    known = (login.login, login.password) == (b"shop", b"hunter2")
    return AuthResult(success=known, handled=False)


options = {}
if tls:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(*tls)
    options = {
        "tls_context": context,
        "require_starttls": True,
        "auth_required": True,
        "authenticator": authenticate,
    }
Controller(Inbox(), hostname="127.0.0.1", port=int(port), **options).start()
signal.pause()
