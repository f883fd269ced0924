"""The instance metadata service. It knows an instance by the address that the request comes from."""

import json
from datetime import timedelta

from tests.cloud.aws.api import Aws
from tests.cloud.aws.catalog import digest
from tests.cloud.aws.identities import Identity
from tests.cloud.aws.resources import Instance
from tests.cloud.web import Handler, Server

TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"


def metadata_server(aws: Aws, address: str) -> Server:
    class MetadataHandler(Handler):
        def answer(self) -> None:
            self.read_body()
            callers = [i for i in aws.instances("running") if i.private_ip == self.client_address[0]]
            if not callers:
                self.reply(404)
                return
            instance, token = callers[0], self.headers.get("X-aws-ec2-metadata-token")
            needs_token = instance.request.get("MetadataOptions", {}).get("HttpTokens") == "required"
            if (self.command, self.path) == ("PUT", "/latest/api/token"):
                lifetime = self.headers.get("X-aws-ec2-metadata-token-ttl-seconds", "")
                headers = {"X-aws-ec2-metadata-token-ttl-seconds": lifetime}
                self.reply(200 if lifetime else 400, digest(instance.id).encode(), headers)
            elif token != digest(instance.id) and (token or needs_token):
                self.reply(401)
            else:
                with aws.lock:
                    text = _documents(aws, instance).get(self.path.removeprefix("/latest/").rstrip("/"))
                self.reply(404 if text is None else 200, (text or "").encode())

    return Server(address, 0, MetadataHandler)


def _documents(aws: Aws, instance: Instance) -> dict[str, str | None]:
    identity = {"accountId": aws.account_id, "instanceId": instance.id, "region": instance.region}
    documents = {
        "dynamic/instance-identity/document": json.dumps(identity | {"availabilityZone": instance.zone}),
        "meta-data/instance-id": instance.id,
        "meta-data/instance-type": instance.instance_type,
        "meta-data/instance-life-cycle": "spot" if instance.spot else "on-demand",
        "meta-data/local-ipv4": instance.private_ip,
        "meta-data/public-ipv4": instance.public_ip,
        "meta-data/placement/region": instance.region,
        "meta-data/placement/availability-zone": instance.zone,
    }
    if instance.preempt_at is not None:
        action = "stop" if instance.can_stop else "terminate"
        notice = {"action": action, "time": aws.clock.date(instance.preempt_at).strftime(TIME_FORMAT)}
        documents["meta-data/spot/instance-action"] = json.dumps(notice)
    if caller := aws.identity_of(instance.id):
        documents["meta-data/iam/security-credentials"] = caller.instance_role
        documents[f"meta-data/iam/security-credentials/{caller.instance_role}"] = _credentials(aws, caller)
    return documents


def _credentials(aws: Aws, identity: Identity) -> str:
    return json.dumps(
        {
            "Code": "Success",
            "Type": "AWS-HMAC",
            "AccessKeyId": identity.access_key,
            "SecretAccessKey": identity.secret_key,
            "Token": identity.session_token,
            "Expiration": (aws.clock.date() + timedelta(hours=6)).strftime(TIME_FORMAT),
        }
    )
