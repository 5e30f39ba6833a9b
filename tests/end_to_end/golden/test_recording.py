import json

import pytest

from end_to_end.golden import recording

pytestmark = pytest.mark.slow


def test_ids_cases_and_buffers_are_as_recorded():
    assert recording.record() == json.loads(recording.FILE.read_text())
