"""Mail through the tenant's SMTP relay.

A mail is sent at once and is not undone, so a retry after a crash can send it twice; both copies
have the same Message-ID.
"""

from collections.abc import Iterable, Mapping

from wit_world.imports import mail as host
from wit_world.imports.mail import Attachment as Attachment

from ._convert import to_bytes, to_label, to_str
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
    """Sends the mail now. A malformed message, or a permanent refusal (5xx), raises `Fatal`."""
    message = host.Message(
        sender=None if sender is None else to_str(sender),
        to=_addresses(to),
        cc=_addresses(cc),
        bcc=_addresses(bcc),
        subject=to_str(subject),
        text=to_str(text),
        html=None if html is None else to_str(html),
        headers=[(to_str(name), to_label(value)) for name, value in (headers or {}).items()],
        attachments=[_attachment(file) for file in attachments],
    )
    try:
        call(host.send, message)
    except Error as error:
        if error.kind in ("invalid", "other"):
            raise Fatal(str(error)) from error
        raise


def _attachment(file: Attachment) -> Attachment:
    body: object = file.body
    if body is None:
        raise TypeError(f"the body of the attachment {file.name} is None")
    return Attachment(to_str(file.name), to_str(file.content_type), to_bytes(body))


def _addresses(given: str | Iterable[str]) -> list[str]:
    return [to_str(address) for address in ([given] if isinstance(given, str) else given)]
