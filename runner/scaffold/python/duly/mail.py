"""The tenant's SMTP relay.

A mail is sent at once and is not undone, so a crash can send it twice; its Message-ID is the same
each time.
"""

from collections.abc import Iterable, Mapping

from wit_world.imports import mail as host
from wit_world.imports.mail import Attachment as Attachment

from ._errors import Error, Fatal, call


def send(
    to: str | Iterable[str],
    subject: str,
    text: str,
    *,
    html: str | None = None,
    sender: str | None = None,
    cc: str | Iterable[str] = (),
    bcc: str | Iterable[str] = (),
    headers: Mapping[str, str] | None = None,
    attachments: Iterable[Attachment] = (),
) -> None:
    """A malformed message, or one that the relay refuses for good (5xx), raises `Fatal`."""
    message = host.Message(
        sender=sender,
        to=_addresses(to),
        cc=_addresses(cc),
        bcc=_addresses(bcc),
        subject=subject,
        text=text,
        html=html,
        headers=list((headers or {}).items()),
        attachments=list(attachments),
    )
    try:
        call(host.send, message)
    except Error as error:
        if error.kind in ("invalid", "other"):
            raise Fatal(str(error)) from error
        raise


def _addresses(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)
