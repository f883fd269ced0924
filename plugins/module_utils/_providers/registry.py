"""The one place that names the providers, and the way to their descriptions and services.

To add a provider, import its description below. It has to be an import statement, since Ansible follows only those
when it packs a module.
"""

# `import x as x` marks a name that this module passes on.
# pylint: disable=useless-import-alias,unused-import
from __future__ import annotations

from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING

from .._base.errors import MusterError
from .._provision.description import ControlMachine, PatternResolver, ProviderDescription
from .._provision.errors import RequestError
from .._spec.syntax.values import StorageScheme
from .aws.description import AWS as AWS
from .local.description import LOCAL as LOCAL
from .scp.description import SCP as SCP
from .static.description import STATIC as STATIC

if TYPE_CHECKING:
    from .._base.context import Context
    from .._provision.protocol import Provider
    from .._spec.model import ClusterSpec

_IMPORTED = [value for value in list(globals().values()) if isinstance(value, ProviderDescription)]

PROVIDERS: Mapping[str, ProviderDescription] = {
    each.name: each for each in sorted(_IMPORTED, key=lambda each: (each.traits.is_cloud, each.name))
}
DEFAULT_PROVIDER = LOCAL.name  # of a spec that names none
HOSTS_PROVIDER = STATIC.name  # the one that `hosts` asks for
STORAGE: Mapping[str, StorageScheme] = {each.scheme: each for owner in PROVIDERS.values() for each in owner.storage}


class MissingLibraryError(MusterError):
    """A library that a provider needs is not installed. Adapters show Ansible's `missing_required_lib` for it."""

    def __init__(self, library: str) -> None:
        super().__init__(f"The Python library {library} is not installed.")
        self.library = library


def describe(provider: str) -> ProviderDescription:
    """Returns the description of the provider with this name. Raises RequestError if there is none."""
    if provider not in PROVIDERS:
        raise RequestError(f"There is no provider {provider!r}. Use one of: {', '.join(sorted(PROVIDERS))}.")
    return PROVIDERS[provider]


def open_provider(spec: ClusterSpec, context: Context, resolve_pattern: PatternResolver | None = None) -> Provider:
    """Returns the spec's provider, without making a call. Raises MissingLibraryError or RequestError.

    To list clusters, pass any spec with the provider's settings: its name is not used.
    """
    description = describe(spec.provider)
    for library in description.libraries:
        if find_spec(library.module) is None:
            raise MissingLibraryError(library.module)
    files = {name: path for each in PROVIDERS.values() for name, path in each.account.credential_files.items()}
    return description.open(spec, context, ControlMachine(resolve_pattern, files))


def storage_of(address: str) -> StorageScheme | None:
    """Returns the kind of bucket or file system that an address names, or None for a local path."""
    scheme, separator, _rest = address.partition("://")
    return STORAGE.get(scheme) if separator else None


def job_controller_requirements() -> tuple[str, ...]:
    """Returns what pip must install on a job controller, which may be given a job of any provider."""
    libraries = (library for each in PROVIDERS.values() for library in each.libraries)
    return tuple(dict.fromkeys(library.requirement for library in libraries if library.requirement))
