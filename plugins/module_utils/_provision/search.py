"""Finding one cluster, or all of them. Nothing here writes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from .._base.context import Context
from .._base.parallel import together, try_in_parallel
from . import tags
from .cluster_info import get_cluster_info
from .errors import ClusterConflictError, DeniedError, NoAnswerError, RegionError
from .protocol import KeepsResources, Provider
from .types import ClusterInfo, Node, Resource

Item = TypeVar("Item")
# pylint: disable-next=unsupported-binary-operation
Region = str | None
# Whether every node that is listed as running lets us in right now.
Answers = Callable[[ClusterInfo], bool]

_JOB_CONTROLLER_PREFIX = "muster-jobs"  # how the name of a job controller starts, unless the user chose it


@dataclass
class RegionSurvey(Generic[Item]):
    """The answers of several regions to one question."""

    items: list[Item] = field(default_factory=list)
    answered: list[Region] = field(default_factory=list)
    denied: dict[Region, DeniedError] = field(default_factory=dict)
    unanswered: dict[Region, RegionError] = field(default_factory=dict)

    def ask(self, question: Callable[[Region], Iterable[Item]], regions: Iterable[Region]) -> RegionSurvey[Item]:
        """Asks, all at once, the regions that have not been asked."""
        asked = {*self.answered, *self.denied, *self.unanswered}
        fresh = [region for region in dict.fromkeys(regions) if region not in asked]
        for region, answer in zip(fresh, try_in_parallel(question, fresh, limit=64), strict=True):
            if isinstance(answer, DeniedError):
                self.denied[region] = answer
            elif isinstance(answer, RegionError):
                self.unanswered[region] = answer
            elif isinstance(answer, Exception):
                raise answer
            else:
                self.items += answer
                self.answered.append(region)
        return self

    @property
    def notes(self) -> tuple[str, ...]:
        denied = [f"Skipped {name_regions(self.denied)}: access is denied there."] if self.denied else []
        return (*denied, *(f"No answer from {name_regions([at])}: {why}" for at, why in self.unanswered.items()))

    def require_an_answer(self) -> None:
        """Raises the first region's error if no region answered: the same refusal everywhere is no regional policy."""
        if not self.answered and (self.unanswered or self.denied):
            raise next(iter({**self.unanswered, **self.denied}.values()))

    def require_all_answers(self, cluster: str) -> None:
        """Raises NoAnswerError if the cluster could be in a region that did not answer."""
        self.require_an_answer()
        if self.unanswered:
            raise NoAnswerError(
                f"Cannot tell whether cluster {cluster} exists, since {name_regions(self.unanswered)} did not "
                f"answer: {next(iter(self.unanswered.values()))}"
            )


@dataclass(frozen=True)
class Listing:
    """The clusters of an account, and what could not be listed."""

    clusters: tuple[ClusterInfo, ...]
    leftovers: tuple[Resource, ...] = ()  # ours, where their cluster has no node
    notes: tuple[str, ...] = ()
    unanswered: tuple[Region, ...] = ()  # the clusters of these regions are missing from the listing


def name_regions(regions: Iterable[Region]) -> str:
    return ", ".join(region or "the provider" for region in regions)


def survey_nodes(provider: Provider, name: str, regions: Iterable[Region]) -> RegionSurvey[Node]:
    """Asks the regions, all at once, for the nodes of one cluster."""
    return RegionSurvey[Node]().ask(lambda region: provider.query_instances(region, name), regions)


def find_cluster(
    provider: Provider,
    name: str,
    context: Context,
    hint: str | None = None,
    meanwhile: Callable[[], None] | None = None,
) -> ClusterInfo:
    """Looks for a cluster in the spec's regions and then in all, and returns it, perhaps as absent.

    `hint` is a region to try first, and `meanwhile` is called before the wider search. Raises NoAnswerError or
    DeniedError where it cannot tell whether the cluster exists.
    """

    def question(region: Region) -> Sequence[Node]:
        return provider.query_instances(region, name)

    def found() -> bool:
        return any(node.alive and not node.tentative for node in survey.items)

    survey = RegionSurvey[Node]().ask(question, [*([hint] if hint else []), *provider.listed_regions()])
    if not found():
        if meanwhile:
            meanwhile()
        survey.ask(question, provider.enabled_regions())
    if not found():
        survey.require_all_answers(name)
        if hint in survey.denied:
            raise survey.denied[hint]
        for note in survey.notes:
            context.progress(note)
    cluster = get_cluster_info(provider, name, survey.items)
    if cluster.exists:
        return cluster
    places = [region for region in survey.answered if region]
    where = f"Looked on {provider.name}" + (f" in {name_regions(places)}." if places else ".")
    return replace(cluster, notes=(where, *survey.notes))


def confirm(
    provider: Provider, listed: ClusterInfo, context: Context, answers: Answers | None, hint: str | None = None
) -> ClusterInfo:
    """Looks again, once the lag is over, if the cluster is absent, has an interrupted node, or does not answer.

    A listing can be older than the last order of a killed command, or than the cloud's restart of a spot node. Other
    stopped nodes need no such care, since the order to start them meets their true state. With no `answers`, running
    nodes are believed.
    """
    lag_ends = context.monotonic() + provider.traits.read_lag
    is_running = any(node.state == "running" for node in listed.nodes)
    is_doubtful = not listed.exists or any(node.interrupted for node in listed.nodes)
    if not provider.traits.read_lag or (not is_doubtful and (not is_running or not answers or answers(listed))):
        return listed
    context.sleep(max(lag_ends - context.monotonic(), 0))
    return find_cluster(provider, listed.name, context, listed.region or hint)


def list_clusters(
    provider: Provider, context: Context, regions: Sequence[Region] | None = None, leftovers: bool = False
) -> Listing:
    """Lists every cluster, with one call a region however many there are. Raises RegionError if none answers."""
    where = provider.enabled_regions() if regions is None else regions
    nodes, resources = RegionSurvey[Node](), RegionSurvey[Resource]()
    questions: list[Callable[[], object]] = [lambda: nodes.ask(lambda at: provider.query_instances(at, None), where)]
    if leftovers and isinstance(provider, KeepsResources):
        # What belongs to no region is a leftover only if no region at all has its cluster.
        places = [*where, None] if regions is None else where
        questions.append(lambda: resources.ask(lambda at: provider.query_resources(at, None), places))
    together(*questions)
    nodes.require_an_answer()
    by_name = defaultdict(list)
    for node in nodes.items:
        by_name[node.cluster].append(node)
    clusters, unreadable = [], []
    for name in sorted(by_name):
        try:
            clusters.append(get_cluster_info(provider, name, by_name[name]))
        except ClusterConflictError as error:  # A colleague's newer release must not hide everyone else's clusters.
            unreadable.append(str(error))
    return Listing(
        clusters=tuple(cluster for cluster in clusters if cluster.exists),
        leftovers=not_of_jobs(_unused(resources.items, nodes), clusters),
        notes=tuple(dict.fromkeys((*unreadable, *nodes.notes, *resources.notes))),
        unanswered=tuple(nodes.unanswered),
    )


def not_of_jobs(leftovers: Sequence[Resource], clusters: Iterable[ClusterInfo]) -> tuple[Resource, ...]:
    """Returns the leftovers without those of managed jobs, while a job controller is up to clean up after them.

    A managed job has resources and no nodes before, between and after its attempts.
    """
    job_controllers = (
        head
        for cluster in clusters
        for head in cluster.heads
        if head.tags.get(tags.CONTROLS) or cluster.name.startswith(_JOB_CONTROLLER_PREFIX)
    )
    if not any(head.state in ("pending", "running") for head in job_controllers):
        return tuple(leftovers)
    return tuple(each for each in leftovers if each.orphaned or not tags.is_named_like_a_job(each.cluster))


def _unused(resources: Sequence[Resource], nodes: RegionSurvey[Node]) -> tuple[Resource, ...]:
    used = {
        (name, at)
        for node in nodes.items
        if node.state != "terminated"
        for name in (node.cluster, node.cluster.removesuffix(tags.RETIRED))
        for at in (node.region, None)
    }
    known = {*nodes.answered} if nodes.unanswered else {*nodes.answered, None}
    unused = (each for each in resources if each.orphaned or (each.cluster, each.region) not in used)
    return tuple(each for each in unused if each.region in known)
