"""Loads into the zygote what its processes would otherwise each load for themselves."""

import ctypes
import hashlib
import importlib
import sqlite3
import ssl
import sys
from collections.abc import Callable
from functools import cache
from typing import NoReturn

import anyio

from yak.actors.backends.registry import load_backend_factory, needs_runtime
from yak.actors.process.immortal_objects import make_objects_immortal
from yak.actors.process.main import run_actor_process
from yak.actors.redaction.formats import compile_token_pattern
from yak.wire.protocol.history_feed import HISTORY_READER_MODULE
from yak.wire.protocol.script_worker import SCRIPT_WORKER_MODULE
lazy from yak.actors.history.reader import run_reader_process
lazy from yak.actors.policy.allow_list import load_program_specs
lazy from yak.actors.script_worker.main import run_worker_process

_ACTOR_MODULES = ("yak.actors.process.lifecycle", "anyio._backends._asyncio", "concurrent.futures.thread")
_COMMAND_POLICY_MODULES = ("yak.actors.policy.command_rules", "yak.actors.policy.inspection")
_HTTP_CLIENT_ANYIO_NAMES = ("BrokenResourceError", "CancelScope", "Event", "Lock", "connect_tcp", "fail_after")


def preload_actor() -> None:
    """Import what every actor needs, and initialize the libraries that do so on first use."""
    for module in _ACTOR_MODULES:
        importlib.import_module(module)
    hashlib.sha256()
    sqlite3.connect(":memory:").close()


@cache
def load_entry_point(name: str) -> Callable[[int], NoReturn]:
    """Import the backend or the worker module `name` once, for all processes, and return their entry point."""
    if name == SCRIPT_WORKER_MODULE:
        _preload_token_pattern()
        return run_worker_process
    if name == HISTORY_READER_MODULE:
        return run_reader_process
    if needs_runtime(name):
        _preload_token_pattern()
        _preload_command_policy()
    load_backend_factory(name)
    if name == "copilot":
        _preload_http_client()
    if needs_runtime(name):
        make_objects_immortal()
    _release_free_heap_pages()
    return run_actor_process


def _release_free_heap_pages() -> None:
    """Return freed memory to the system. After an installation, compiling the Copilot SDK leaves over 100 MB of it."""
    if trim_heap := getattr(ctypes.CDLL(None), "malloc_trim", None):  # Only glibc has it.
        trim_heap(ctypes.c_size_t(0))


def _preload_command_policy() -> None:
    """Load what every actor of a model would otherwise load for itself, at its first shell command."""
    for module in _COMMAND_POLICY_MODULES:
        importlib.import_module(module)
    load_program_specs()


@cache
def _preload_token_pattern() -> None:
    """Compile the redactor's pattern without loading what `detect_secrets` needs to scan files and verify tokens.

    The import mode is global, so this is safe only here, where there is one thread.
    """
    sys.set_lazy_imports_filter(lambda importer, _imported, _names: str(importer).startswith("detect_secrets"))
    sys.set_lazy_imports("all")
    try:
        compile_token_pattern()
    finally:
        sys.set_lazy_imports("normal")
        sys.set_lazy_imports_filter(None)


def _preload_http_client() -> None:
    """Load what httpx loads at its first request, which would be in every actor's first turn."""
    importlib.import_module("httpcore")
    importlib.import_module("encodings.idna")
    for name in _HTTP_CLIENT_ANYIO_NAMES:
        getattr(anyio, name)  # anyio imports each name on first use
    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # The first one initializes OpenSSL's algorithms.
