import shutil

from ansible_collections.muster.cluster.plugins.module_utils._base.context import Context
from ansible_collections.muster.cluster.plugins.plugin_utils._process import run_process

from tests.unit.providers.bench import Bench


def bench(request, tmp_path):
    request.addfinalizer(lambda: shutil.rmtree(tmp_path))  # which frees the nodes' ports
    return Bench("local", Context(run_process, state_dir=tmp_path), lambda: list(tmp_path.glob("local/*")))
