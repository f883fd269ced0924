"""What the roles ray_head and ray_worker check before the roles that they bring in have changed anything."""

from __future__ import annotations

from contextlib import suppress

from ...module_utils._base.errors import MusterError
from ...module_utils._skylet.protocol.core import decode
from ...module_utils._skylet.protocol.packages import PACKAGES_APPLIED, PACKAGES_NEEDED, PackagesSettings
from . import membership
from .client import NodeError
from .ray_versions import mismatch, mismatch_of_request, names_a_program
from .roles.dependencies import DependenciesPart
from .steps import Target


def check_head(target: Target, packages: DependenciesPart) -> None:
    """Raises MusterError for a host that is a worker. A head may change its versions: an upgrade begins there."""
    own = membership.status_of(target.client)
    membership.check_can_be_head(target, own)
    has_workers = own is not None and len(own["peers"]) > 1
    if own and has_workers and (asked := _asked(target, packages)) and mismatch_of_request(asked, own["versions"]):
        target.context.warn(
            f"{target.host} gets another Ray or Python than its workers have. "
            "They are out of the cluster until the role ray_worker has given them the same."
        )


def check_worker(target: Target, head: membership.Head, packages: DependenciesPart, has_new_image: bool) -> None:
    """Raises MusterError if the host cannot be this head's worker, or asks for a Ray or Python that the head lacks."""
    own = membership.status_of(target.client)
    membership.check_can_join(target, own, head)
    if not (asked := _asked(target, packages)):
        return
    problem = mismatch_of_request(asked, head.versions)
    if own and not problem and names_a_program(asked["python"]) and not has_new_image:
        problem = mismatch(_versions_of_program(target, asked), head.versions)
    if problem and not (head.exists and _head_asked_the_same(target, head, asked)):
        raise MusterError(
            f"{target.host} cannot join {head.name}, so nothing was changed: it asks for {problem}. "
            "Give both the same dependencies_ray_version and dependencies_python. To upgrade, begin with the head."
        )


def _asked(target: Target, packages: DependenciesPart) -> PackagesSettings | None:
    """Returns None if the role has no variables, and so replaces nothing."""
    if packages.keeps_applied:
        return None
    return decode(PackagesSettings, packages.steps(target)[0]["settings"])


def _versions_of_program(target: Target, asked: PackagesSettings) -> dict[str, str]:
    """Returns nothing for an interpreter that setup has yet to make, or that the step will refuse with its reason."""
    with suppress(NodeError):
        alone: PackagesSettings = {**asked, "requirements": [], "constraints": []}
        if found := membership.reader(target.client).call(PACKAGES_NEEDED, {"settings": alone}).get("interpreter"):
            return {"python": found["version"]}
    return {}


def _head_asked_the_same(target: Target, head: membership.Head, asked: PackagesSettings) -> bool:
    """Then the head's setup has put another Ray in its place, and the same setup may do so here."""
    applied = membership.reader(target.client_for(head.name)).call(PACKAGES_APPLIED)
    theirs, setup = applied["packages"], applied["setup"]
    if not theirs or not setup or not setup["scripts"] or not head.is_settled:
        return False
    return {**theirs, "hints": None} == {**asked, "hints": None}
