"""The models that a provider or the Copilot sign-in offers, as `yakctl models` and `/models` show them."""

from msgspec import Struct

from yak.wire.text import strip_control_characters


class AvailableModel(Struct, frozen=True, rename="camel"):
    """One model."""

    id: str
    context_size: int | None = None
    """In tokens, if the provider reports it."""
    current: bool = False


class ModelList(Struct, frozen=True, rename="camel"):
    """The models of one provider."""

    provider_url: str | None
    """None for the Copilot sign-in."""
    model: str | None
    """The configured model, which may not be listed."""
    models: list[AvailableModel]
    sign_in: str | None = None
    """The runtime's description of the sign-in."""

    def format_text(self) -> str:
        """Return a heading and one line for each model, with `*` before the current one."""
        source = self.provider_url or f"GitHub Copilot ({self.sign_in})"
        lines = [f"Models of {source}:" if self.models else f"{source} lists no model."]
        names = [" ".join(strip_control_characters(model.id).split()) for model in self.models]
        width = max(map(len, names), default=0)
        for name, model in zip(names, self.models, strict=True):
            size = f"{model.context_size:,} tokens" if model.context_size else ""
            lines.append(f"{'*' if model.current else ' '} {name:<{width}}  {size}".rstrip())
        if self.model and not any(model.current for model in self.models):
            lines.append(f"The current model, {self.model}, is not listed.")
        return "\n".join(lines)
