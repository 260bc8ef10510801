"""Prompts for one model of a provider's list."""

from collections.abc import Sequence

from yak.cli.output import menus, terminal
from yak.wire.models.model_lists import AvailableModel
from yak.wire.providers.model_list import ProviderModel

_MAX_DISPLAYED_COUNT = 20


def prompt_for_model(models: Sequence[ProviderModel | AvailableModel]) -> str:
    """Return the id of the model that the user chooses by number or by name. Part of a name filters the list."""
    if len(models) == 1:
        return models[0].id
    matches = list(models)
    while True:
        displayed_models = matches[:_MAX_DISPLAYED_COUNT]
        menus.print_choices("Choose a model. It must support tool calls.", list(map(_format_label, displayed_models)))
        if hidden_count := len(matches) - len(displayed_models):
            terminal.print_stderr(f"  and {hidden_count} more: enter part of a name to find them")
        answer = menus.prompt_for_line("Number or name [1]")
        if (index := menus.parse_choice(answer, len(displayed_models))) is not None:
            return displayed_models[index].id
        if any(model.id == answer for model in models):
            return answer
        matches = [model for model in models if answer.casefold() in model.id.casefold()]
        if not matches:
            terminal.print_stderr("No listed model has that number or name.")
            matches = list(models)


def prompt_for_model_name(prompt: str) -> str:
    """Return a name that the user enters, for a provider without a usable list."""
    while not (name := menus.prompt_for_line(prompt)):
        pass
    return name


def _format_label(model: ProviderModel | AvailableModel) -> str:
    return f"{model.id} ({model.context_size:,} tokens)" if model.context_size else model.id
