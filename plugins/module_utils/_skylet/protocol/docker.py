"""A node's container and the image that it is made from."""

from collections.abc import Sequence
from typing import Optional, TypedDict

from .core import Empty, Verb
from .steps import StepName, StepType


class RegistryLogin(TypedDict):
    server: Optional[str]  # by default, the registry in the image's name
    username: Optional[str]
    password_env: Optional[str]  # the name of the secret that holds the password


class ContainerHints(TypedDict, total=False):
    even_if_busy: bool
    even_if_unsaved: bool
    login: Optional[RegistryLogin]
    digest: Optional[str]  # what the image's tag meant when the cluster's first node pulled it


class _Image(TypedDict):
    image: Optional[str]  # None removes the container
    hints: ContainerHints


class ContainerSettings(_Image, total=False):
    """Has both of these keys with an image, and neither without one."""

    run_options: Sequence[str]
    object_store_gb: Optional[float]


class DockerDigestRequest(TypedDict):
    image: str


class DockerDigestResult(TypedDict):
    digest: Optional[str]  # None unless the node's container was made from that image


DOCKER_DIGEST = Verb("docker_digest", DockerDigestRequest, DockerDigestResult)
# The request's payload is the registry's password. A step's settings cannot carry it, since they are stored.
DOCKER_PASSWORD = Verb("docker_password", Empty, Empty)

CONTAINER_STEP = StepType(StepName.CONTAINER, ContainerSettings)
