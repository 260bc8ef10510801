"""Makes the scripted model enforce a context size, and write summaries."""

import json
import re

from tests.support.model_server import HttpError, TextReply

OPENAI_OVERFLOW = (
    "This model's maximum context length is {size} tokens. However, your messages resulted in {count} tokens."
)
LLAMA_OVERFLOW = "request ({count} tokens) exceeds the available context size ({size} tokens), try increasing it"
ANTHROPIC_OVERFLOW = "prompt is too long: {count} tokens > {size} maximum"
UNNUMBERED_OVERFLOW = "Your input exceeds the context window of this model. Please adjust your input and try again."


class ContextLimit:
    """Refuses each request to `model` above `size` tokens. A summary holds every `FACT-...` word of its request."""

    def __init__(self, model, size, error_format=OPENAI_OVERFLOW, bytes_per_token=4):
        self.size = size
        self.refusal_count = 0
        self.summary_requests = []
        self.summary_reply = None
        """Replaces the summary."""
        self._error_format = error_format
        self._bytes_per_token = bytes_per_token
        self._get_scripted_steps = model.get_reply_steps
        model.get_reply_steps = self._get_reply_steps

    def _get_reply_steps(self, request):
        token_count = int(len(json.dumps(request.body)) / self._bytes_per_token)
        if token_count > self.size:
            self.refusal_count += 1
            return [HttpError(400, self._error_format.format(size=self.size, count=token_count))]
        if request.body.get("tool_choice") not in ("none", {"type": "none"}):
            return self._get_scripted_steps(request)
        self.summary_requests.append(request)
        facts = sorted(set(re.findall(r"FACT-\w+", request.text)))
        return [self.summary_reply or TextReply("Summary: ", " ".join(facts))]
