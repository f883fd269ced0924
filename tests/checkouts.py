"""Someone's copy of a project, and the commands that they run from it, without the seconds that Ansible costs."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ansible_collections.muster.cluster.plugins.module_utils._base.context import Context
from ansible_collections.muster.cluster.plugins.module_utils._spec.parse import parse_spec
from ansible_collections.muster.cluster.plugins.plugin_utils._process import run_process
from ansible_collections.muster.cluster.plugins.plugin_utils._setup import jobs, submissions
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.sync.selections import local_sources
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.sync.send import send

from tests.role_runs import write_tree


class Checkout:
    """`files` are its workdir. `nodes` have a `client`, and the head comes first."""

    def __init__(self, folder: Path, files: Mapping[str, str], nodes: Sequence[Any] = ()) -> None:
        self.folder, self.clients = folder, [node.client for node in nodes]
        self.workdir = write_tree(folder / "project", files)
        self.said: list[str] = []
        self.context = Context(run_process, self.said.append, self.said.append, folder / "state")

    def spec(self, **keys: Any):
        return parse_spec({"name": "test", "workdir": "project", **keys}, self.folder)

    def sources(self, **keys: Any):
        scratch = Path(tempfile.mkdtemp(dir=self.folder, prefix="scratch"))
        return local_sources(self.spec(**keys), scratch, self.folder, self.context)

    def sent(self, target: str = "~/workdir", **keys: Any) -> list[str]:
        return sorted(path for path, signature in self.sources(**keys)[target].manifest().items() if signature != "d")

    def execute(
        self, run: str, secrets: Mapping[str, str] | None = None, inherit=(), hurry=False, launch="", **keys: Any
    ) -> jobs.Job:
        submission = submissions.Submission(
            self.spec(run=run, **keys), self.sources(**keys), secrets or {}, inherit, launch, hurry=hurry
        )
        return submissions.submit(self.clients[0], self.clients[1:], submission, self.context)

    def begin_launch(self, launch: str, hurry: bool = True) -> None:
        """As far as the files."""
        sources = self.sources()
        submissions.begin_launch(self.clients[0], launch, sources, hurry, self.context)
        for client in self.clients:
            send(client, "~/workdir", sources["~/workdir"], self.context)
