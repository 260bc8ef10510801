"""Progress lines whose argument, such as a command or a path, only a person sees.

A status holds only the title. The history stores the argument in the message's metadata, and each reader gets the
message through `present_message`.
"""

from msgspec import structs

from yak.wire.a2a.types import Message, Part, Role, join_text_parts
from yak.wire.text import truncate_end

MAX_ARGUMENT_LENGTH = 160
_ARGUMENT_KEY = "argument"


def attach_argument(message: Message, argument: str) -> Message:
    """Return a copy of `message` that stores `argument`, which is already redacted, as one bounded line."""
    line = truncate_end(" ".join(argument.split()), MAX_ARGUMENT_LENGTH)
    return structs.replace(message, metadata={_ARGUMENT_KEY: line})


def present_message(message: Message, *, for_person: bool) -> Message:
    """Return the stored `message` with its argument in the text if it is `for_person`, and otherwise without it."""
    if not (message.metadata and message.role is Role.AGENT and _ARGUMENT_KEY in message.metadata):
        return message
    parts = message.parts
    if for_person:
        parts = [Part(text=f"{join_text_parts(parts)}: {message.metadata[_ARGUMENT_KEY]}")]
    return structs.replace(message, parts=parts, metadata=None)
