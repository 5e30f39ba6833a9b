import json
import re

import jsonschema
import pytest
import yaml

from muster import Numerics
from muster.catalogue import suites
from muster.catalogue.schemas import SCHEMAS
from muster.cli.main import main
from muster.files import known
from muster.files.yaml_reader import YamlReader
from muster.packs import forms, instances
from support.commands import ACME, ROOT

FOLDERS = ("benchmarks", "docs", "examples", "plugins", "tests")


def documents():
    """Every pack, suite and known-failure file in the repository, and in the manual's examples."""
    for path in [
        ROOT / "README.md",
        *(path for folder in FOLDERS for path in sorted((ROOT / folder).rglob("*.*"))),
    ]:
        if path.suffix in (".yaml", ".yml", ".md"):
            text = path.read_text()
            for block in re.findall(r"(?s)```yaml\n(.*?)```", text) if path.suffix == ".md" else [text]:
                if re.search(r"(?m)^muster: 1", block):
                    yield path, YamlReader(path).read(block)


def errors(kind, data):
    return [error.message for error in jsonschema.Draft7Validator(SCHEMAS[kind]).iter_errors(data)]


def keys(schema):
    """The keys of the mappings that a schema allows."""
    return set(schema.get("properties", ())).union(*map(keys, schema.get("anyOf", ())))


@pytest.mark.parametrize("kind", SCHEMAS)
def test_the_command_prints_a_valid_schema(capsys, kind):
    assert main(["schema", kind]) == 0
    jsonschema.Draft7Validator.check_schema(printed := json.loads(capsys.readouterr().out))
    assert printed == SCHEMAS[kind]


def test_the_schemas_have_the_readers_keys():
    pack, suite, failures = SCHEMAS["pack"]["definitions"], SCHEMAS["suite"], SCHEMAS["known"]
    assert keys(pack["instance"]) == set(instances.KEYS)
    assert keys(pack["instance"]["properties"]["numerics"]) == set(Numerics.__struct_fields__)
    kinds = [set(names) for kind, names in forms.STEP_KEYS.items() if kind != "call"]  # Only in Python.
    assert [keys(step) for step in pack["step"]["anyOf"] if keys(step)] == kinds
    assert keys(suite) == {"$schema", *suites.TOP_KEYS}
    assert keys(suite["properties"]["tests"]) == set(suites.TEST_KEYS)
    assert keys(failures) == {"$schema", *known.TOP_KEYS}
    assert keys(failures["properties"]["failures"]) == set(known.KEYS)


def test_every_file_in_the_repository_is_valid():
    kinds = []
    for path, data in documents():
        kinds.append(
            "known" if "failures" in data else "suite" if data.keys() & {"types", "tests"} else "pack"
        )
        assert not errors(kinds[-1], data), path
    assert min(kinds.count("pack"), kinds.count("suite")) >= 5


@pytest.mark.parametrize(
    ("old", "new"),
    [("align:", "algin:"), ("symbol:", "symbl:"), ("align: 4", "split: atomics"), ("muster: 1", "muster: 2")],
)
def test_a_mistake_in_a_pack_is_marked(old, new):
    assert errors("pack", yaml.safe_load((ACME / "acme_kernels" / "pack.yaml").read_text().replace(old, new)))


def test_known_failures_need_a_reason_and_a_plain_date():
    entry = {"name": ["a*", "b"], "verdict": "wrong", "reason": "why", "expires": "2030-01-31"}
    assert not errors("known", {"muster": 1, "failures": [entry]})
    for change in ({"reason": None}, {"expires": "1/2/2030"}, {"verdict": "passed"}):
        assert errors("known", {"muster": 1, "failures": [entry | change]})
