"""Typed test tuples under plain pytest.

pytest imports this package wherever Muster is installed, so it imports nothing until it finds a suite.
"""

from pytest_muster.declaration import typed_tests

__all__ = ["typed_tests"]
