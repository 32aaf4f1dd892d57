"""Prints, as JSON, what Python's own parser reads in a mail: read_mail.py FILE."""

import json
import sys
from email import message_from_bytes, policy
from email.headerregistry import AddressHeader
from pathlib import Path

mail = message_from_bytes(Path(sys.argv[1]).read_bytes(), policy=policy.default)
headers: dict[str, list[object]] = {}
for name, header in mail.items():
    values = headers.setdefault(name, [])
    if isinstance(header, AddressHeader):
        values.extend([it.display_name, it.addr_spec] for it in header.addresses)
    else:
        values.append(str(header))

defects = [
    str(defect)
    for part in mail.walk()
    for source in (part, *part.values())
    for defect in source.defects
]
files = [
    [file.get_filename(), list(file.get_payload(decode=True))] for file in mail.iter_attachments()
]
print(json.dumps({"headers": headers, "files": files, "defects": defects}))
