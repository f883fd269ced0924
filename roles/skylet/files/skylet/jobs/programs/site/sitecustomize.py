"""Loaded by every Python that a job starts, of any age, since this folder is first on its PYTHONPATH."""

import sys

if sys.version_info[:2] >= (3, 9):  # noqa: UP036 - the interpreter is the user's
    __import__("_muster_job").load_next_sitecustomize()
elif sys.version_info[0] >= 3:  # noqa: UP036
    # Such a Python has no Ray of ours, and is only given the sitecustomize that this one hides.
    here = sys.path.index(__file__.rpartition("/")[0])
    folder, myself = sys.path.pop(here), sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError:
        sys.modules["sitecustomize"] = myself
