"""The manifest, against the command line and against the operator's own schema."""

import os
import zipfile
from pathlib import Path

import jsonschema
import pytest
import yaml

from dask_screenkhorn.cli.commands import solve

MANIFEST = (Path(__file__).parents[2] / "cluster/kubernetes/job.yaml").read_text()
CRD = "dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds/daskjob.yaml"


def strict(schema):
    """Kubernetes drops keys that it does not know, in silence. Make them errors."""
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)
    for child in (*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])):
        strict(child)
    return schema


@pytest.fixture(scope="module")
def validate():
    if not (wheel := os.environ.get("SCREENKHORN_TEST_OPERATOR_WHEEL")):
        pytest.skip("set SCREENKHORN_TEST_OPERATOR_WHEEL to the path of a dask-kubernetes wheel")
    with zipfile.ZipFile(wheel) as archive:
        crd = yaml.safe_load(archive.read(CRD))["spec"]
    (version,) = crd["versions"]
    schema = version["schema"]["openAPIV3Schema"]
    schema["properties"] |= {
        "apiVersion": {"enum": [f"{crd['group']}/{version['name']}"]},
        "kind": {"enum": [crd["names"]["kind"]]},
        "metadata": {"properties": {"name": {"type": "string"}}},
    }
    validator = jsonschema.Draft4Validator(strict(schema))
    return lambda text: [error.message for error in validator.iter_errors(yaml.safe_load(text))]


def test_manifest_fits_the_schema(validate):
    assert validate(MANIFEST) == []


@pytest.mark.parametrize("key", ["replicas", "restartPolicy", "secretRef", "limits", "targetPort"])
def test_a_misspelt_key_does_not(validate, key):
    errors = validate(MANIFEST.replace(f"{key}:", f"{key}x:"))
    assert any(f"{key}x" in error for error in errors)


def test_the_driver_command_parses():
    (driver,) = yaml.safe_load(MANIFEST)["spec"]["job"]["spec"]["containers"]
    assert driver["args"][:2] == ["dask-screenkhorn", "solve"]
    given = solve.make_context("solve", driver["args"][2:]).params
    assert given["scheduler"] == "$(DASK_SCHEDULER_ADDRESS)"
    assert given["reg"] == 0.01
    workers = yaml.safe_load(MANIFEST)["spec"]["cluster"]["spec"]["worker"]
    assert given["wait_for_workers"] == workers["replicas"]
