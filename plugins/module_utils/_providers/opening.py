"""Opening a provider, with what the registry cannot know: the user's inventory, and what is installed."""

from __future__ import annotations

from importlib.util import find_spec

from .._base.context import Context
from .._base.errors import MusterError
from .._provision.protocol import Provider
from .._spec.model import ClusterSpec
from .registry import open_provider
from .static.provider import PatternResolver, StaticProvider

_LIBRARIES = {"aws": ("boto3", "botocore")}


class MissingLibraryError(MusterError):
    """Adapters show Ansible's `missing_required_lib(error.library)` for this."""

    def __init__(self, library: str) -> None:
        super().__init__(f"The Python library {library} is not installed.")
        self.library = library


def open_for(spec: ClusterSpec, context: Context, resolve_pattern: PatternResolver | None = None) -> Provider:
    if spec.provider == "static":
        return StaticProvider(spec, resolve_pattern)
    for library in _LIBRARIES.get(spec.provider, ()):
        if find_spec(library) is None:
            raise MissingLibraryError(library)
    return open_provider(spec, context)
