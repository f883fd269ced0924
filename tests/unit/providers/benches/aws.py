from ansible_collections.muster.cluster.plugins.module_utils._base.context import Context
from ansible_collections.muster.cluster.plugins.plugin_utils._process import run_process

from tests.unit.providers.bench import Bench


def bench(request, tmp_path):
    aws = request.getfixturevalue("fast_aws")
    context = Context(run_process, state_dir=tmp_path, monotonic=aws.clock.monotonic, sleep=aws.clock.sleep)
    return Bench("aws", context, aws.leftovers, settings={"run_instances": {"EbsOptimized": True}})
