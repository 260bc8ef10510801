"""Makes the zygote's objects immortal, which saves each actor about 10 MB.

Using an object writes to its reference count, so a forked process copies the object's page. An immortal object's count
is never written.
"""

import ctypes
import gc
import sys
from collections.abc import Callable
from itertools import filterfalse
from types import CodeType

_REVIEWED_PYTHON_VERSION = (3, 15)
"""`_Py_SetImmortal` is internal to CPython. The public `PyUnstable_SetImmortal` refuses an object that has several
references, as every class has."""


def make_objects_immortal() -> None:
    """Make the existing objects immortal, so that none is ever finalized. The process must have a single thread."""
    if sys.version_info[:2] != _REVIEWED_PYTHON_VERSION or not hasattr(ctypes.pythonapi, "_Py_SetImmortal"):
        return
    set_immortal = _load_function("_Py_SetImmortal")
    assign_version_tag = _load_function("PyUnstable_Type_AssignVersionTag")
    gc.unfreeze()  # `get_objects` omits frozen objects
    pending_objects = gc.get_objects()
    gc.freeze()
    while pending_objects:
        converted_objects, constants, strings = [], [], []
        for item in filterfalse(sys._is_immortal, pending_objects):  # noqa: SLF001 (documented)
            item_type = type(item)
            if item_type is str:
                strings.append(item)
                continue
            set_immortal(item)
            converted_objects.append(item)
            if item_type is CodeType:  # It reports no referents.
                constants.append(item.co_consts)
            elif issubclass(item_type, type):  # Its first attribute lookup would write the tag.
                assign_version_tag(item)
        _intern_immortal_strings(strings)
        pending_objects = gc.get_referents(*converted_objects) + constants


def _intern_immortal_strings(strings: list[str]) -> None:
    """Intern `strings` as a code object does its names, since CPython lets only an interned string be immortal."""
    _intern_immortal_strings.__code__.replace(co_names=tuple(strings))


def _load_function(name: str) -> Callable[[object], None]:
    return ctypes.PYFUNCTYPE(None, ctypes.py_object)((name, ctypes.pythonapi))
