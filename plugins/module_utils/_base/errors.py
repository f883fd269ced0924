"""The root of every error that is meant for users."""

from __future__ import annotations


class MusterError(Exception):
    """An error whose text names the cause and the next step. Adapters show it as it is, with no traceback."""

    def __init__(self, *args: object, still_billed: str = "") -> None:
        super().__init__(*args)
        self.still_billed = still_billed  # ends the text; kept apart, since a caller may go on to delete it all

    @property
    def problem(self) -> str:
        """The text without `still_billed`."""
        return str(self).removesuffix(self.still_billed).rstrip("\n")

    def __str__(self) -> str:
        return "\n".join(filter(None, [super().__str__(), self.still_billed]))
