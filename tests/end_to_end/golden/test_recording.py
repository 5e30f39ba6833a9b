import json

from end_to_end.golden import recording


def test_ids_cases_and_buffers_are_as_recorded():
    assert recording.record() == json.loads(recording.FILE.read_text())
