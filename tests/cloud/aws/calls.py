"""One API call as the log keeps it, and the ways in which it can fail."""

from dataclasses import dataclass, field
from typing import Any

from tests.cloud.aws.identities import Identity

Json = dict[str, Any]

STATUS_OF_CODE = {
    "AccessDenied": 403,
    "AuthFailure": 401,
    "DryRunOperation": 412,
    "ExpiredToken": 403,
    "InsufficientCapacity": 500,
    "InsufficientHostCapacity": 500,
    "InsufficientInstanceCapacity": 500,
    "InternalError": 500,
    "InvalidAccessKeyId": 403,
    "InvalidClientTokenId": 403,
    "RequestLimitExceeded": 503,
    "ServerInternal": 500,
    "ServiceUnavailable": 503,
    "Unavailable": 503,
    "UnauthorizedOperation": 403,
}
S3_PERMISSION_OF_ACTION = {
    "CompleteMultipartUpload": "PutObject",
    "CopyObject": "PutObject",
    "CreateMultipartUpload": "PutObject",
    "DeleteObjects": "DeleteObject",
    "HeadBucket": "ListBucket",
    "HeadObject": "GetObject",
    "ListBuckets": "ListAllMyBuckets",
    "ListObjects": "ListBucket",
    "UploadPart": "PutObject",
}


class ApiError(Exception):
    def __init__(self, code: str, message: str = "") -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message or f"The test cloud answers {code}."
        self.status = STATUS_OF_CODE.get(code, 400)


class ConnectionLost(Exception):
    """The caller gets no answer at all."""


@dataclass
class Call:
    service: str
    action: str
    region: str
    params: Json
    identity: Identity | None
    time: float = 0.0
    error: str | None = None
    """The code that the caller got, or `ConnectionLost`."""
    reply: Json | None = field(default=None, repr=False)
    """What the front answered, also when the answer was then lost. None for what moto serves."""

    @property
    def is_read(self) -> bool:
        return self.action.startswith(("Describe", "Get", "List", "Head"))

    @property
    def from_test(self) -> bool:
        return self.identity is not None and self.identity.is_test

    @property
    def permissions(self) -> list[str]:
        """Every action that a policy must allow for this call."""
        if self.action == "GetCallerIdentity":
            return []
        action = S3_PERMISSION_OF_ACTION.get(self.action, self.action) if self.service == "s3" else self.action
        needed = [f"{self.service}:{action}"]
        if self.params.get("TagSpecifications"):
            needed.append("ec2:CreateTags")
        if self.params.get("IamInstanceProfile") or self.action == "AddRoleToInstanceProfile":
            needed.append("iam:PassRole")
        if self.service == "iam" and self.action.startswith("Create") and self.params.get("Tags"):
            needed.append(f"iam:Tag{self.action.removeprefix('Create')}")
        return needed
