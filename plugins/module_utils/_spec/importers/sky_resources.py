"""The `resources` of a SkyPilot task."""

from __future__ import annotations

import re
from typing import Any

from ..._providers.registry import PROVIDERS
from ..keys import SPEC
from ..syntax.report import Place, Sourced, quote
from ..syntax.scalars import TEXT
from ..syntax.tree import FALSE_WORDS, TRUE_WORDS
from .section import ImportContext, Section, Tree, checked, each

Choice = dict[str, Sourced]  # one acceptable set of resources, by SkyPilot's keys

_SAME = {
    "cpus": "cpus",
    "memory": "memory",
    "use_spot": "spot",
    "disk_size": "disk_gb",
    "ports": "ports",
    "labels": "tags",
}
_ALTERNATIVES = {"accelerators": "gpus", "instance_type": "instance_type", "region": "regions", "zone": "zones"}
_OF_ONE_CLOUD = ("region", "zone", "instance_type")
_KEYS = ("cloud", "infra", "image_id", "autostop", "job_recovery", "spot_recovery", *_SAME, *_ALTERNATIVES)
_INSTEAD = {
    "disk_tier": "the disk is gp3 at its base speed; for more, set BlockDeviceMappings in `aws.run_instances`",
    "network_tier": "the standard network is used; see `aws.placement_group`, and `aws.run_instances` for EFA",
    "accelerator_args": "is for TPUs, and has no effect",
    "local_disk": "is not considered; name types that have a local disk in `instance_type`",
    "max_hourly_cost": "is not enforced; the cheapest type that fits is used, and --check shows its price",
}
_DEFAULT_IDLE = "5m"


def read_resources(resources: Section, context: ImportContext) -> Tree:
    """Converts `resources`, with its alternatives, to our keys for provider, place and hardware."""
    common = _read_choice(resources)
    options = each(resources.take("any_of")) + each(resources.take("ordered"))
    resources.finish()
    choices = [({**common, **_read_option(option)}, option.origin) for option in options] or [(common, resources.place)]
    provider, usable = _choose_provider(choices, context)
    chosen = _combine(usable, resources.place)
    tree: Tree = {"provider": provider, **{ours: chosen.get(key) for key, ours in (_SAME | _ALTERNATIVES).items()}}
    if (gpus := tree["gpus"]) and "tpu" in str(gpus.value).lower() and "gpus" not in context.stronger:
        gpus.origin.fail("TPUs are not supported; choose GPUs with -e muster_gpus=MODEL:COUNT")
    tree |= _image(chosen.get("image_id"), tree)
    tree["autostop"] = _autostop(chosen.get("autostop"))
    tree["managed"] = _recovery(chosen.get("job_recovery") or chosen.get("spot_recovery"))
    return tree


def _read_option(option: Sourced) -> Choice:
    section = Section(option.value, option.origin)
    choice = _read_choice(section)
    section.finish()
    return choice


def _read_choice(section: Section) -> Choice:
    section.warn(_INSTEAD)
    choice = {key: item for key in _KEYS if (item := section.take(key))}
    if infra := choice.pop("infra", None):
        parts = zip(("cloud", "region", "zone"), (checked(infra, TEXT) or "").split("/", 2), strict=False)
        choice |= {key: Sourced(part, infra.origin) for key, part in parts if part not in ("", "*")}
    return choice


def _cloud(choice: Choice) -> str | None:
    return (checked(choice.get("cloud"), TEXT) or "").lower() or None


def _choose_provider(choices: list[tuple[Choice, Place]], context: ImportContext) -> tuple[str, list[Choice]]:
    clouds = [_cloud(choice) for choice, __ in choices]
    ours = [name for name, description in PROVIDERS.items() if description.traits.is_cloud]
    provider = context.provider or next((cloud for cloud in clouds if cloud in ours), "aws")
    if not context.provider and provider not in clouds and None in clouds:
        choices[0][1].warn("names no cloud, so AWS is used; -e muster_provider=local tries the task on this machine")
    usable = [choice for (choice, __), cloud in zip(choices, clouds, strict=True) if cloud in (None, provider)]
    for choice, __ in choices:
        if usable and choice not in usable:
            choice["cloud"].origin.warn(f"this alternative is skipped, since the provider is {provider}")
    if usable:
        return provider, usable
    first = choices[0][0]
    if not context.provider:
        first["cloud"].origin.fail(
            f"{quote(clouds[0] or '')} is not supported; -e muster_provider=aws runs the task on AWS, "
            "=static on your own hosts, and =local on this machine"
        )
    return provider, [_without_its_cloud(choice, provider) for choice, __ in choices]


def _without_its_cloud(choice: Choice, provider: str) -> Choice:
    image = choice.get("image_id")
    keys = (*_OF_ONE_CLOUD, *(["image_id"] if image and not str(image.value).startswith("docker:") else []))
    for key in keys:
        if key in choice:
            choice[key].origin.warn(f"the {key} belongs to another cloud, and has no effect with provider {provider}")
    return {key: item for key, item in choice.items() if key not in keys}


def _combine(choices: list[Choice], place: Place) -> Choice:
    """We take alternatives key by key, where SkyPilot takes whole sets."""
    first = choices[0]
    hardware = {"accelerators", "instance_type"}
    alike = [choice for choice in choices if choice.keys() & hardware == first.keys() & hardware]
    if len(alike) < len(choices):
        place.warn("alternatives that ask for hardware in another way than the first are skipped")
    combined, varied = dict(first), []
    for key in dict.fromkeys(key for choice in alike for key in choice if key != "cloud"):
        items = [choice.get(key) for choice in alike]
        given = [item for item in items if item]
        if len(given) == len(items) and all(item.value == given[0].value for item in given):
            continue
        if key in _ALTERNATIVES:
            varied.append(key)
            combined[key] = Sourced(_union(key, items), given[0].origin)
        else:
            combined[key] = given[0]
            given[0].origin.warn("differs between the alternatives, and this value holds for all of them")
    if hardware & set(varied) and len(varied) > 1:
        place.warn(f"the alternatives are mixed, so any combination of {' and '.join(varied)} may be launched")
    return combined


def _union(key: str, items: list[Sourced | None]) -> list[Any]:
    shape = SPEC.key(_ALTERNATIVES[key]).shape
    values = [value for item in items for value in shape.dump(checked(item, shape) or ())]
    if None in items:
        # One alternative leaves the place open.
        return [*values, "any"] if key == "region" else []
    return values


def _image(item: Sourced | None, tree: Tree) -> Tree:
    if item is None:
        return {}
    images = list(item.value.values()) if isinstance(item.value, dict) else [item.value]
    if any(str(image).startswith("skypilot:") for image in images):
        item.origin.warn("SkyPilot's own images are not used; the default is Ubuntu LTS, or a GPU image on a GPU type")
        return {}
    if str(images[0]).startswith("docker:") and all(image == images[0] for image in images):
        return {"docker": {"image": Sourced(images[0].removeprefix("docker:"), item.origin)}}
    if isinstance(item.value, dict) and not tree["regions"]:
        return {"image": item, "regions": Sourced(list(item.value), item.origin)}
    return {"image": item}


def _autostop(item: Sourced | None) -> Sourced | None:
    if item is None:
        return None
    if not isinstance(item.value, dict):
        word = str(item.value).lower()
        if weeks := re.fullmatch(r"([0-9]{1,4})\s*w", word):
            return Sourced(f"{int(weeks[1]) * 7}d", item.origin)
        special = _DEFAULT_IDLE if word in TRUE_WORDS else "off" if word in (*FALSE_WORDS, "-1") else None
        return Sourced(special or item.value, item.origin)
    section = Section(item.value, item.origin)
    wait_for, timeout = section.read("wait_for", TEXT), section.take("hook_timeout")
    if wait_for not in (None, "none", "jobs", "jobs_and_ssh"):
        section.at("wait_for").fail("takes jobs_and_ssh, jobs or none")
    found = {
        "max_lifetime" if wait_for == "none" else "idle": section.take("idle_minutes") or _DEFAULT_IDLE,
        "down": section.take("down"),
        "ssh": {"jobs": "false", "jobs_and_ssh": "true"}.get(wait_for),
        "before": section.take("hook"),
        "before_timeout": Sourced(f"{timeout.value}s", timeout.origin) if timeout else None,
    }
    section.finish()
    return Sourced(found, item.origin)


def _recovery(item: Sourced | None) -> Tree | None:
    instead = "`launch` never recovers a job; `managed_launch` does, in whichever zone has capacity"
    if item is None or not isinstance(item.value, dict):
        if item:
            item.origin.warn(instead)
        return None
    section = Section(item.value, item.origin)
    found = {"restarts": section.take("max_restarts_on_errors")}
    section.warn({"strategy": instead})
    section.finish()
    return found
