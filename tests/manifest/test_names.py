"""The package's public names, which are imported on first use."""

import subprocess
import sys

import muster


def test_every_public_name_is_listed_and_resolves():
    assert set(muster.__all__) <= set(dir(muster))
    assert all(callable(getattr(muster, name)) for name in muster.__all__)
    assert not hasattr(muster, "Manifests")


def test_the_commands_entry_point_imports_little_before_it_pauses_the_collector():
    code = "import sys, muster.cli.main; print({'msgspec', 'pluggy'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
