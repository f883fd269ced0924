"""The text of the unit and of the log rotation file: the operator's if the node was given one, or else ours."""

from __future__ import annotations

from functools import cache

from ..base.config import Config
from ..base.layout import CODE
from ..protocol.templates import LogLimits, Template, read_limits, render_default


@cache
def default(template: Template) -> str:
    # The archive has them beside the code. In a source tree they are where a role keeps them.
    folder = CODE / "templates" if (CODE / "templates").is_dir() else CODE.parent / "templates"
    return render_default((folder / template.value).read_text(encoding="utf-8"))


def text(config: Config, template: Template) -> str:
    return config.templates.get(template, default(template))


def log_limits(config: Config) -> LogLimits:
    """Returns the limits on the node's logs. An operator's file need state only those that differ."""
    stated = read_limits(config.templates.get(Template.LOG_ROTATION, ""))
    return LogLimits(**{**read_limits(default(Template.LOG_ROTATION)), **stated})
