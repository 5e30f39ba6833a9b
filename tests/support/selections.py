"""What holds of a selection whose only winner is out of date."""

import pytest

import muster as api
from support.commands import muster


def assert_stale(path, change):
    """Opening it and `muster select --check` both name the change."""
    with pytest.warns(UserWarning, match=change), pytest.raises(api.MusterError):
        api.Selection(path)
    checked = muster("select", "--check", path)
    assert (checked.returncode, change in checked.stdout) == (1, True)
