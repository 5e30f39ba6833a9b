import pytest

import muster


@pytest.fixture(scope="session")
def manifest():
    loaded = muster.Manifest.load(plugins=["tiles"])
    assert len(loaded), loaded.errors
    return loaded


@pytest.fixture(scope="session")
def opt_in(manifest):
    """The names of the instances that a bare sweep leaves out."""
    return {i.name for i in manifest} - {i.name for i in muster.Manifest.load()}


@pytest.fixture(scope="session")
def built(manifest):
    """Compiles instances, and returns them with files in place of their sources."""
    from muster.builds.building import build_all

    def build(instances):
        results = build_all(instances, manifest.devices)
        assert [str(result) for result in results if isinstance(result, Exception)] == []
        return results

    return build
