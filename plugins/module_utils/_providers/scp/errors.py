"""Turns SCP's failures into errors that say what to do next."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

from ..._provision.errors import (
    CapacityError,
    CredentialsError,
    NoAnswerError,
    ProvisionError,
    QuotaError,
)
from .client import NoAnswer, Refused, ScpError

# SCP publishes no codes for these two, so the text decides.
_CAPACITY = re.compile(r"requested scale|capacity|insufficient resource", re.IGNORECASE)
_QUOTA = re.compile(r"quota|limit.*exceed|exceed.*limit", re.IGNORECASE)


@contextlib.contextmanager
def translated(otherwise: type[ProvisionError] = ProvisionError) -> Iterator[None]:
    """Turns an ScpError into a ProvisionError, or into `otherwise` if it is not recognised. Also a decorator."""
    try:
        yield
    except ScpError as error:
        raise _translate(error, otherwise) from error


def _translate(error: ScpError, otherwise: type[ProvisionError]) -> ProvisionError:
    if isinstance(error, NoAnswer):
        return NoAnswerError(f"{error}. Check the network and `scp.endpoint`, and try again.")
    if isinstance(error, Refused):
        if error.is_bad_credentials:
            return CredentialsError(
                f"{error}. Check the access key, the secret key, the project ID, the addresses that the key is "
                "allowed from, and this machine's clock."
            )
        if error.status == 403:
            # Rights are given for the whole project, so another zone is no help.
            return CredentialsError(f"{error}. Ask the project's owner to allow this call for your access key.")
        if _QUOTA.search(error.message):
            return QuotaError(f"{error}. Ask Samsung SDS to raise the project's quota.")
        if _CAPACITY.search(error.message):
            return CapacityError(f"{error}.")
    return otherwise(f"{error}.")
