"""A model with a small context, through `yakctl`."""

import re
from pathlib import Path

from tests.support.context_limit import LLAMA_OVERFLOW, ContextLimit


def test_piped_log_keeps_the_conversation_of_an_8k_model(copilot_host, model):
    limit = ContextLimit(model, 8192, LLAMA_OVERFLOW)
    model.models = [{"id": "scripted", "meta": {"n_ctx": 8192}}]
    copilot_host.add_agent("app", "--prompt-profile", "auto")
    log = "".join(f"INFO request {index} served\n" for index in range(40_000))
    for text in ("Remember FACT-first.", f"Explain this log.\n{log}", f"And this one.\n{log}Be brief."):
        assert "OK" in copilot_host.run_program("yakctl", "run", "-a", "app", "-", input=text).stdout
    request = model.requests[-1]
    assert re.search(r"And this one\..*Be brief\.", request.prompt, re.DOTALL)
    assert log in Path(re.findall(r"saved as `(.+?)`", request.prompt)[-1]).read_text()
    assert "FACT-first" in request.text
    assert limit.refusal_count == 0
