"""An SMTP server for tests: smtp_server.py PORT FOLDER [CERTIFICATE KEY].

It saves each message in the folder. With a certificate it demands STARTTLS and a login.
"""

import asyncio
import json
import signal
import ssl
import sys
from pathlib import Path

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import SMTP, AuthResult

port, folder, *tls = sys.argv[1:]


def fault():
    file = Path(folder, "fault")
    return file.read_text() if file.exists() else ""


class Relay(SMTP):
    async def push(self, status):
        if status[:3] == "220" and fault() == "silent":
            await asyncio.Event().wait()
        is_closed = status[:3] == "220" and fault() == "closed"
        await super().push("554 No service" if is_closed else status)


class RelayController(Controller):
    def factory(self):
        return Relay(self.handler, **self.SMTP_kwargs)


class Inbox:
    async def handle_EHLO(self, server, session, envelope, name, responses):
        if "." not in name or name.startswith("["):
            return ["504 Need a fully qualified name"]
        session.host_name = name
        return responses

    async def handle_MAIL(self, server, session, envelope, address, options):
        if fault() == "closed":
            return "421 Shutting down"
        if fault() == "one-mail" and hasattr(session, "has_sent"):
            return "450 Too many mails on this connection"
        envelope.mail_from = address
        return "250 OK"

    async def handle_RCPT(self, server, session, envelope, address, options):
        if fault() == "sender":
            return "553 5.7.1 Sender address rejected: not owned by user"
        if address.startswith("last@"):
            Path(folder, "fault").write_text("closed")
        if address.startswith("busy@"):
            return "451 Try again later"
        if address.startswith("nobody@"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        session.has_sent = True
        text = envelope.content.decode()
        mail = {"to": envelope.rcpt_tos, "text": text, "connection": session.peer[1]}
        with Path(folder, "inbox").open("a") as inbox:
            inbox.write(json.dumps(mail) + "\n")
        if envelope.rcpt_tos[0].startswith("silent@"):
            await asyncio.Event().wait()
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
RelayController(Inbox(), hostname="127.0.0.1", port=int(port), **options).start()
signal.pause()
