"""What YAML and JSON files have in common: limits on their structure, and the spelling of keys."""

MAX_DEPTH = 64

MAX_ALIASED_VALUES = 10_000_000


def normal_key(key: object) -> str:
    return str(key).strip().lower().replace("-", "_").replace(" ", "_")
