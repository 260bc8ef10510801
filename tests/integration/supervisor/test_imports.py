"""What the host imports only on first use, and what the zygote imports for its actors."""

import platform
import subprocess
import sys

import pytest

from yak.actors.redaction.formats import compile_token_pattern


def run_python(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.strip()


def list_loaded_modules(code):
    script = f"import sys; {code}; print(*(name for name, module in sys.modules.items() if module))"
    return set(run_python(script).split())


def test_host_starts_without_the_forges_and_the_manifest_parsers():
    modules = list_loaded_modules("import yak.supervisor.host")
    assert "yak.supervisor.batches.publishing.service" in modules
    assert not modules & {"yak.supervisor.forges", "yak.wire.manifests.scan"}


def test_zygote_preloads_the_http_client_without_unused_libraries():
    modules = list_loaded_modules(
        "from yak.actors.process import zygote; zygote.block_unused_imports(); zygote.load_entry_point('copilot')"
    )
    assert {"httpcore", "copilot", "tree_sitter", "detect_secrets.plugins.aws"} <= modules
    assert not modules & {"trio", "rich", "pydantic", "dateutil", "requests", "h2", "opentelemetry"}


def test_zygote_compiles_the_same_token_pattern():
    code = "from yak.actors.process import preloading; preloading._preload_token_pattern()"
    assert run_python(f"{code}; print(preloading.compile_token_pattern().pattern)") == compile_token_pattern().pattern


def test_deferred_sdk_classes_equal_dataclasses():
    code = """
import dataclasses, inspect, sys
from yak.actors.backends.copilot.sdk.sdk_import import import_sdk
{load}
from copilot import rpc, session_events
print(dataclasses.is_dataclass(rpc.AbortResult))
print(rpc.AbortResult(True), rpc.AbortResult.from_dict(dict(success=True)) == rpc.AbortResult(success=True))
for cls in vars(session_events).values():
    if isinstance(cls, type) and cls.__bases__ == (object,) and cls.__name__.startswith("Permission"):
        cls.__new__(cls)
        print(cls.__name__, cls.__match_args__, inspect.signature(cls.__init__))
import pydantic
print(pydantic.VERSION)
"""
    deferred, expected = (run_python(code.format(load=load)).splitlines() for load in ("import_sdk()", ""))
    assert (deferred[0], expected[0]) == ("False", "True")
    assert deferred[1:] == expected[1:]
    assert len(expected) > 20


def test_zygote_makes_definitions_immortal_and_later_objects_are_still_collected():
    code = """
import gc, sys, weakref
from yak.actors.process import preloading
preloading.preload_actor()
gc.freeze()
preloading.load_entry_point("acp")
from yak.actors.actor import Actor
print(all(map(sys._is_immortal, (Actor, Actor.__doc__, Actor.recover, Actor.recover.__code__.co_consts))))
Actor.recover.cycle = cycle = type("Cycle", (), {})
reference = weakref.ref(cycle)
del cycle
gc.collect()
print(reference() is None)
del Actor.recover.cycle
gc.collect()
print(reference() is None)
"""
    assert run_python(code).split() == ["True", "False", "True"]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_zygote_returns_freed_memory_to_the_system():
    code = """
import psutil
from yak.actors.process import preloading
blocks = [b"x" * size for size in [10_000] * 10_000]
del blocks[:-1]  # the last one keeps the heap from shrinking
initial_size = psutil.Process().memory_info().rss
preloading.load_entry_point("echo")
print(initial_size - psutil.Process().memory_info().rss)
"""
    assert int(run_python(code)) > 80_000_000
