"""To be deleted: use `syntax.shapes`."""

from __future__ import annotations

from .syntax.shapes import split_words as split_words
