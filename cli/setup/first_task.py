"""Offers the model setup when a task fails for lack of a model, and then sends its message again."""

from collections.abc import Callable
from functools import partial

from yak.cli.app.errors import INTERRUPTED_EXIT_CODE
from yak.cli.app.group import GlobalOptions
from yak.cli.output import prompts, terminal
from yak.wire.errors import NoModelError
lazy from yak.cli.setup.model_setup import set_up_model

type NoModelCallback = Callable[[str], bool]


def send_with_model_setup(
    options: GlobalOptions,
    agent: str,
    send: Callable[[NoModelCallback], int],
    fallback: Callable[[], None] | None = None,
) -> int:
    """Call `send`, and return its exit code. If no model is set up and a person can answer, set one up and repeat it.

    `send` passes a `NoModelError`'s message to its argument, which returns whether the set-up follows, and so the
    failure must not be printed. `fallback` is called if no model answers in the end.
    """
    errors: list[str] = []

    def can_set_up(message: str) -> bool:
        return NoModelError.SETUP_PREFIX in message and not options.json and prompts.is_interactive()

    def record_error(message: str, *, is_first_attempt: bool) -> bool:
        errors.append(message)
        return is_first_attempt and can_set_up(message)

    exit_code = send(partial(record_error, is_first_attempt=True))
    if errors and can_set_up(errors[0]):
        try:
            terminal.print_stderr(f"{errors[0].partition(NoModelError.SETUP_HINT)[0].strip()}\n")
            set_up_model(options, agent)
        except (KeyboardInterrupt, EOFError) as error:
            terminal.print_stderr("\nNo model was saved. `yakctl tasks` has your message.")
            if isinstance(error, KeyboardInterrupt):
                return INTERRUPTED_EXIT_CODE
        else:
            errors.clear()
            exit_code = send(partial(record_error, is_first_attempt=False))
    if errors and fallback:
        fallback()
    return exit_code
