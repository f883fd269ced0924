"""Fixtures that give tests the test cloud."""
