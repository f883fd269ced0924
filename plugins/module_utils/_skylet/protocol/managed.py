"""Installing the job controller's service, and passing requests to it."""

from collections.abc import Mapping
from typing import Optional, TypedDict

from .core import Empty, Verb


class ManagedUploadRequest(TypedDict):
    """The payload is the piece of the file `name` that begins at `offset`."""

    name: str
    offset: int


class ServiceSettings(TypedDict):
    format: int
    code: str  # the version of the collection
    env: Mapping[str, str]


class ManagedInstallRequest(ServiceSettings, total=False):
    upload: str  # the uploaded archive of `code`


class ManagedInstallResult(TypedDict):
    lacks_code: bool  # upload it, and call again


class ManagedAskRequest(TypedDict):
    format: int
    method: str
    acts: bool  # if so, it is refused unless the service is there to carry it out
    args: Mapping[str, object]  # of the method's own type, which skylet does not read


class ManagedAskResult(TypedDict):
    """The keys of the method's own result come beside this one."""

    trouble: Optional[str]  # why the service is not working


MANAGED_UPLOAD = Verb("managed_upload", ManagedUploadRequest, Empty)
MANAGED_INSTALL = Verb("managed_install", ManagedInstallRequest, ManagedInstallResult)
MANAGED_ASK = Verb("managed_ask", ManagedAskRequest, ManagedAskResult)
