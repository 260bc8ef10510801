"""Parameter types that several tools share. Their constraints and descriptions are part of the public schemas."""

from typing import Annotated

from pydantic import Field

DEFAULT_WAIT_SECONDS = 45
"""Many clients time out after 60 s, even if the call reports progress."""

OptionalAgentId = Annotated[
    str | None,
    Field(min_length=1, description="An id from list_agents. Over stdio, the current repository's by default."),
]
NonBlankText = Annotated[str, Field(pattern=r"\S")]
TaskId = Annotated[str, Field(min_length=1, description="The `task` of an earlier result, or of the inbox.")]
RequestId = Annotated[str, Field(min_length=1, description="Such as r-3.")]
Offset = Annotated[int, Field(ge=0, description="Where to go on, if a result was cut short.")]
WaitSeconds = Annotated[
    float, Field(ge=0, le=3600, description="How long to wait. The work goes on after that; 0 does not wait.")
]
