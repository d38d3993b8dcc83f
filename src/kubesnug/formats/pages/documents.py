"""What `-o json` prints."""

import msgspec


def json_text(document: object) -> str:
    return msgspec.json.format(msgspec.json.encode(document)).decode()
