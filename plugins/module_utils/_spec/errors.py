"""What the spec layer raises."""

from __future__ import annotations

from .._base.errors import MusterError
from .._base.table import first_few
from .limits import MAX_PROBLEMS_SHOWN


class SpecError(MusterError):
    """Everything that is wrong with the input. Each problem starts with its file, line and key."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return self.problems[0]
        lines = [f"  {problem}" for problem in first_few(self.problems, MAX_PROBLEMS_SHOWN)]
        return "\n".join([f"The input has {len(self.problems)} problems:", *lines])


class Invalid(Exception):
    """One value is wrong. The caller that knows where the value came from catches this, and reports it there."""
