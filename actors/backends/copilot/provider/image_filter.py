"""Removes the images that the provider has refused from later requests.

An image stays in the conversation's history, so a text-only model or an invalid image would fail every later turn.
"""

import re
from collections.abc import Callable
from typing import Any

import httpx
from msgspec import json

from yak.actors.backends.context_window.overflow import parse_overflow
from yak.actors.backends.copilot.provider.failures import Sender, extract_error_detail

REFUSED_IMAGE_LINE = "The provider refused an image, so the model goes on without seeing it"
_PLACEHOLDER = "(An image that the provider refused. You cannot see it: say so if it matters.)"
_IMAGE_ERROR = re.compile(r"image|\bvision\b|multi-?modal", re.IGNORECASE)
_TEXT_TYPE_BY_IMAGE_TYPE = {"image_url": "text", "input_image": "input_text", "image": "text"}
"""The types of a content part in the chat completions, Responses and Messages APIs."""


class ImageFilter:
    """The refused images of one runtime. It parses a request only once the provider has refused one."""

    def __init__(self) -> None:
        self._refused_hashes: set[int] = set()

    async def send_request(
        self, request: httpx.Request, send: Sender, report_progress: Callable[[str], None]
    ) -> httpx.Response:
        """Send `request` without the refused images, and again without the others if the error is about an image."""
        if self._refused_hashes:
            request = _replace_images(request, self._refused_hashes.__contains__) or request
        response = await send(request)
        if not response.is_error:
            return response
        detail = extract_error_detail(await response.aread())
        if not _IMAGE_ERROR.search(detail) or parse_overflow(detail):
            return response
        image_hashes: set[int] = set()

        def record_image(image_hash: int) -> bool:
            image_hashes.add(image_hash)
            return True

        if not (text_request := _replace_images(request, record_image)):
            return response
        response = await send(text_request)
        if response.is_success:
            self._refused_hashes |= image_hashes
            report_progress(REFUSED_IMAGE_LINE)
        return response


def _replace_images(request: httpx.Request, should_replace: Callable[[int], bool]) -> httpx.Request | None:
    """Return `request` with a placeholder for each image whose hash `should_replace`, or None if it has none."""

    def replace_node(node: Any) -> Any:
        if isinstance(node, list):
            return list(map(replace_node, node))
        if not isinstance(node, dict) or node.get("type") == "tool_use":
            return node
        text_type = _TEXT_TYPE_BY_IMAGE_TYPE.get(str(node.get("type")))
        if text_type and should_replace(hash(json.encode(node.get("image_url") or node.get("source")))):
            return {"type": text_type, "text": _PLACEHOLDER}
        return {key: replace_node(value) for key, value in node.items()}

    body = json.decode(request.content)
    new_body = replace_node(body)
    if new_body == body:
        return None
    headers = request.headers.copy()
    headers.pop("content-length", None)
    return httpx.Request(request.method, request.url, headers=headers, content=json.encode(new_body))
