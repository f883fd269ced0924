"""Turning a cluster's metrics for Prometheus on and off."""

from typing import Optional, TypedDict

from .core import Verb


class MetricsRequest(TypedDict):
    enabled: bool
    folder: Optional[str]  # on the head, for the file for service discovery
    check: bool


class MetricsResult(TypedDict):
    changed: bool
    is_head: bool  # a worker changes nothing: it follows its head
    cluster: str
    targets_file: Optional[str]
    targets_url: str  # serves the same as that file
    token_file: Optional[str]  # None while metrics are off, and in the dry run that would turn them on


METRICS = Verb("metrics", MetricsRequest, MetricsResult)
