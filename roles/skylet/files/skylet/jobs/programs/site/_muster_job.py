"""What each Python process of a job does at its start. It imports next to nothing, and nothing of skylet.

It has the job import its own modules after another's files have taken their place. And it has the job's variables
follow the calls of Ray that would drop them, or drop the caller's runtime_env for them.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import CodeType, ModuleType
    from typing import Any

JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"


class KeptLoader(SourceFileLoader):
    """The module keeps its usual `__file__`, so what it writes beside itself is where it always was."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)

    def get_data(self, path: str) -> bytes:
        return super().get_data((path == self.path and _kept(path)) or path)


def _kept(path: str) -> str | None:
    """The copy of a module, or of its folder, that a sync made before it replaced or removed it."""
    folders = filter(os.path.isdir, os.environ.get("MUSTER_JOB_MODULES", "").split("\n"))
    return next(filter(os.path.exists, (folder + os.path.realpath(path) for folder in folders)), None)


class KeptModules:
    """Comes just before Python's own finder of files. Until a sync keeps a module, it costs a stat or two an import."""

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if not _kept("/"):
            return None
        gone = []
        for entry in sys.path if path is None else path:
            stem = os.path.join(os.path.abspath(entry), name.rpartition(".")[2])
            for file, folders in ((f"{stem}/__init__.py", [stem]), (f"{stem}.py", None)):
                if _kept(file):
                    spec = ModuleSpec(name, KeptLoader(name, file), origin=file)
                    spec.has_location, spec.submodule_search_locations = True, folders
                    return spec
            if (usual := PathFinder.find_spec(name, [entry])) and usual.origin:
                return None
            gone += [stem] if _kept(stem) else []
        if not gone or PathFinder.find_spec(name, path):
            return None
        namespace = ModuleSpec(name, None, is_package=True)
        namespace.submodule_search_locations = gone
        return namespace

    def invalidate_caches(self) -> None:
        """It has none."""


def _is_our_cluster(address: str) -> bool:
    from urllib.parse import urlsplit

    return urlsplit(address).hostname in ("localhost", "127.0.0.1", os.environ.get("MUSTER_HEAD_IP"))


def _with_job_variables(runtime_env: Any) -> dict[str, Any]:
    import json

    ours = json.loads(os.environ.get(JOB_CONFIG) or "{}").get("runtime_env", {}).get("env_vars", {})
    given = dict(runtime_env or {})
    return {**given, "env_vars": {**ours, **(given.get("env_vars") or {})}}


def _amend(owner: Any, name: str, change: Callable[[Sequence[Any], dict[str, Any]], None]) -> None:
    from functools import wraps

    original = getattr(owner, name)

    @wraps(original)
    def amended(*arguments: Any, **options: Any) -> Any:
        change(arguments, options)
        return original(*arguments, **options)

    setattr(owner, name, amended)


def _before_init(arguments: Sequence[Any], options: dict[str, Any]) -> None:
    address = (arguments[0] if arguments else options.get("address")) or os.environ.get("RAY_ADDRESS", "")
    # With a job's settings in its environment, Ray looks for a runtime_env only in the argument of that name.
    stated = options.get("runtime_env") or getattr(options.get("job_config"), "runtime_env", None)
    if address.startswith("ray://"):
        stated = _with_job_variables(stated) if _is_our_cluster(address) else options.get("runtime_env")
    if stated:
        options["runtime_env"] = stated


def _before_submit(arguments: Sequence[Any], options: dict[str, Any]) -> None:
    if _is_our_cluster(getattr(arguments[0], "_address", "")):
        options["runtime_env"] = _with_job_variables(options.get("runtime_env"))


AMENDMENTS: dict[str, Callable[[Any], None]] = {
    "ray": lambda module: _amend(module, "init", _before_init),
    "ray.dashboard.modules.job.sdk": lambda module: _amend(module.JobSubmissionClient, "submit_job", _before_submit),
}


class AmendingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        try:  # noqa: SIM105 - contextlib would be one more import in every process
            AMENDMENTS[self.name](module)
        except AttributeError:
            pass  # a module of the user's with that name


class RayModules:
    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in AMENDMENTS else None
        # pylint: disable-next=unidiomatic-typecheck
        if not spec or not spec.origin or type(spec.loader) is not SourceFileLoader:
            return None
        spec.loader = AmendingLoader(name, spec.origin)
        return spec


def load_next_sitecustomize() -> None:
    """The one that ours hides, such as Debian's."""
    here = os.path.dirname(__file__)
    spec = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if entry != here])
    if spec and spec.loader:
        # By hand, since importlib.util takes longer to import than all the rest.
        sys.modules["sitecustomize"] = module = type(sys)("sitecustomize")
        module.__spec__, module.__file__ = spec, spec.origin
        if spec.submodule_search_locations:
            module.__path__ = spec.submodule_search_locations
        spec.loader.exec_module(module)


_place = next((index for index, finder in enumerate(sys.meta_path) if finder is PathFinder), len(sys.meta_path))
sys.meta_path[_place:_place] = [RayModules(), KeptModules()]
