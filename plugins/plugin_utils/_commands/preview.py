"""`launch --check`: the resolved spec, the plan and its price."""

from __future__ import annotations

from dataclasses import replace

import yaml

from ...module_utils._provision.options import LaunchOptions
from ...module_utils._provision.types import ClusterInfo
from ...module_utils._spec.model import ClusterSpec
from ...module_utils._spec.parse import spec_to_mapping
from . import static_hosts, summary
from .session import Session, traits_of


class _Dumper(yaml.SafeDumper):
    """Writes scripts as blocks, as people do."""


_Dumper.add_representer(
    str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)
)


def show(session: Session, spec: ClusterSpec, options: LaunchOptions) -> None:
    """Reports what a launch would do, and changes nothing."""
    mapping = spec_to_mapping(spec)
    text = yaml.dump(
        mapping, Dumper=_Dumper, sort_keys=False, allow_unicode=True, explicit_start=True, explicit_end=True
    )
    session.sum_up(f"The resolved spec, which is itself a cluster file:\n{text}")
    session.result.details["spec"] = mapping
    if traits_of(spec).has_fixed_hosts:
        cluster, actions = _plan_static(session, spec)
    else:
        plan = session.clusters.plan(spec, options)
        cluster, actions = plan.cluster, list(plan.actions)
        session.result.changed = plan.changed
        if any(offer.instance_type for _, offer in plan.candidates):
            session.sum_up(f"Places, in the order in which they would be tried:\n{summary.indent(plan.table())}\n")
    if spec.run:
        actions.append("Run the job")
        session.result.changed = True
    session.result.set_cluster(cluster)
    session.sum_up(summary.describe(cluster))
    session.sum_up(
        "\n".join(["A launch would:", *(f"  {action}" for action in actions)]) if actions else "No node would change."
    )
    session.sum_up("Nothing was changed.")


def _plan_static(session: Session, spec: ClusterSpec) -> tuple[ClusterInfo, list[str]]:
    survey = static_hosts.survey(session, session.require(spec))
    survey.refuse_conflicts()
    actions = [f"Set up {node.id} as {node.name}" for node in survey.cluster.nodes if not survey.is_member(node)]
    session.result.changed = bool(actions)
    return replace(survey.cluster, status="planned"), actions
