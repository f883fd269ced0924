"""Clusters put straight into the AWS stand-in, for tests and benchmarks that only list them."""

import secrets

from ansible_collections.muster.cluster.plugins.module_utils._provision import tags as our_tags
from ansible_collections.muster.cluster.plugins.module_utils._provision.types import Connection, GroupRecord, Offer

from tests.cloud.aws.api import DEFAULT_REGION, Aws


def seed_cluster(
    aws: Aws, name: str, workers: int, region: str = DEFAULT_REGION, tags: dict[str, str] | None = None
) -> list[str]:
    """Returns the instance IDs, the head's first."""
    groups = {"head": [0], "worker": list(range(1, workers + 1))}
    records = [GroupRecord(group, len(indices)) for group, indices in groups.items() if indices]
    common = {**(tags or {}), **our_tags.cluster_tags(None, Connection(user="ubuntu"), records)}
    launch_id, ids = secrets.token_hex(4), []
    for record in records:
        own = our_tags.node_tags(name, record.name, groups[record.name], launch_id, Offer(price=0.1))
        pairs = [{"Key": key, "Value": value} for key, value in {**common, **own}.items()]
        reply = aws.client("ec2", region).run_instances(
            ImageId=aws.stock_image(region),
            InstanceType="m6i.large",
            MinCount=record.count,
            MaxCount=record.count,
            TagSpecifications=[{"ResourceType": "instance", "Tags": pairs}],
        )
        ids += [instance["InstanceId"] for instance in reply["Instances"]]
    return ids
