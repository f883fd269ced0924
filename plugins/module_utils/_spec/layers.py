"""From layers of input, weakest first, to one checked spec."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from .checks import check_for_provider, check_spec
from .errors import Invalid
from .keys import SPEC
from .model import ANY_REGION, ClusterSpec, merge_mappings
from .report import Place, Report
from .shapes import read_at
from .tree import from_python

Layer = dict[str, Any]  # checked values by top-level key; None takes away what a weaker layer set
UNNAMED = "unnamed"


def to_tree(value: object, place: Place) -> Any:
    try:
        return from_python(value)
    except Invalid as error:
        place.fail(str(error))
        return None


def read_layer(tree: Any, place: Place) -> Layer:
    if isinstance(tree, dict):
        # A place to define anchors, as in Compose files.
        for key in [key for key in tree if key.startswith("x-")]:
            del tree[key]
    return dict(read_at(SPEC, tree, place) or {})


def merge_layers(layers: Iterable[Layer]) -> Layer:
    merged: Layer = {}
    for layer in layers:
        merged = merge_mappings(*_settle_size(merged, layer))
        merged = {key: value for key, value in merged.items() if value is not None}
    return merged


def _settle_size(weak: Layer, strong: Layer) -> tuple[Layer, Layer]:
    """`nodes`, `workers` and `hosts` each give the cluster's size, and the stronger layer's way wins."""
    if strong.get("workers") == {}:
        strong = {**strong, "workers": None}
    counts_groups = any("nodes" in own for own in (strong.get("workers") or {}).values())
    if counts_groups or strong.get("hosts"):
        return {**weak, "nodes": None}, strong
    groups = weak.get("workers", {})
    if strong.get("nodes") and len(groups) == 1 and "workers" not in strong and not weak.get("hosts"):
        return weak, {**strong, "nodes": None, "workers": {name: {"nodes": strong["nodes"] - 1} for name in groups}}
    return weak, strong


def build_part(merged: Mapping[str, Any]) -> ClusterSpec:
    spec: ClusterSpec = SPEC.build({"name": UNNAMED, **merged})
    # Only a group needs to tell "off" from "not set".
    return spec if merged.get("docker") else replace(spec, docker=None)


def _fold_places(merged: Mapping[str, Any]) -> Layer:
    """AWS names its regions and zones in lower case. Other clouds do not, and there only `any` is ours to fold."""
    folded = dict(merged)
    is_aws = merged.get("provider") == "aws"
    for key in {"regions", "zones"} & merged.keys():
        names = (name.lower() if is_aws or name.lower() == ANY_REGION else name for name in merged[key])
        folded[key] = tuple(dict.fromkeys(names))
    if is_aws and isinstance(merged.get("image"), dict):
        folded["image"] = {region.lower(): image for region, image in merged["image"].items()}
    return folded


def build_spec(merged: Mapping[str, Any], report: Report, *, provider_is_known: bool = True) -> ClusterSpec:
    """Raises SpecError with everything in the report."""
    if "name" not in merged and not {(), ("name",)} & report.refused:
        report.at("name").fail("is needed; add a line such as `name: train`, or pass -e muster_name=train")
    spec = build_part(_fold_places(merged))
    check_spec(spec, report)
    if provider_is_known:
        check_for_provider(spec, merged, report)
    report.raise_problems()
    return spec
