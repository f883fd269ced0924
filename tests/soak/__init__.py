"""Seeded schedules of commands and faults on every provider stand-in. docs/testing.md describes them."""
