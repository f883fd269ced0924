import json
from pathlib import Path

import pytest
from ansible_collections.muster.cluster.plugins.module_utils._providers.scp.credentials import (
    DEFAULT_ENDPOINT,
    load_credentials,
)
from ansible_collections.muster.cluster.plugins.module_utils._providers.scp.signing import Credentials, signed_headers
from ansible_collections.muster.cluster.plugins.module_utils._provision.errors import CredentialsError, RequestError

KEYS = {"SCP_ACCESS_KEY": "env-key", "SCP_SECRET_KEY": "env-secret", "SCP_PROJECT_ID": "env-project"}
LINES = "access_key = line-key\r\n# a note\nsecret_key=c2VjcmV0==\nproject_id = line-project\n"


def home(tmp_path: Path, **files: str) -> dict[str, str]:
    (tmp_path / ".scp").mkdir()
    for name, text in files.items():
        (tmp_path / ".scp" / name.replace("_json", ".json")).write_text(text)
    return {"HOME": str(tmp_path)}


@pytest.mark.parametrize(
    ("method", "path", "signature"),
    [
        ("GET", "/virtual-server/v2/virtual-servers?page=0&size=100", "DP3TAes/CefPxnO95J5/oJuR80+tUDFjlop+sUFFuWA="),
        ("POST", "/virtual-server/v4/virtual-servers", "Qx5dzDt9Tz+LGFO8z0E+vU6AjdR0m9JFfwJaDdOb/yQ="),
    ],
)
def test_signature_vectors(method: str, path: str, signature: str) -> None:
    credentials = Credentials("TESTACCESSKEY0000001", "test-secret-key-0001", "PROJECT-test0001", DEFAULT_ENDPOINT)
    assert signed_headers(credentials, method, DEFAULT_ENDPOINT + path, 1700000000000)["X-Cmp-Signature"] == signature


def test_the_environment_goes_before_files_and_the_cluster_file_before_both(tmp_path: Path) -> None:
    environ = {**home(tmp_path, scp_credential=LINES), **KEYS, "SCP_ENDPOINT": "https://a.invalid"}
    assert load_credentials(environ) == Credentials("env-key", "env-secret", "env-project", "https://a.invalid")
    stated = load_credentials(environ, endpoint="https://b.invalid/", project_id="stated")
    assert (stated.project_id, stated.endpoint) == ("stated", "https://b.invalid")
    assert "env-secret" not in repr(stated)


def test_skypilots_file(tmp_path: Path) -> None:
    found = load_credentials(home(tmp_path, scp_credential=LINES))
    assert found == Credentials("line-key", "c2VjcmV0==", "line-project", DEFAULT_ENDPOINT)


def test_terraforms_files(tmp_path: Path) -> None:
    environ = home(
        tmp_path,
        config_json=json.dumps({"host": "https://c.invalid", "user-id": 7, "project-id": "tf-project"}),
        credentials_json=json.dumps({"auth-method": "access-key", "access-key": "tf-key", "secret-key": "tf-secret"}),
    )
    assert load_credentials(environ) == Credentials("tf-key", "tf-secret", "tf-project", "https://c.invalid")


@pytest.mark.parametrize(
    ("files", "variables", "message"),
    [
        ({}, {}, "No SCP credentials.*SCP_ACCESS_KEY.*scp_credential"),
        ({"scp_credential": LINES}, {"SCP_ACCESS_KEY": "half"}, "the environment have no secret key"),
        ({}, {**KEYS, "SCP_PROJECT_ID": ""}, "no project id.*scp.project_id"),
        ({}, {**KEYS, "SCP_SECRET_KEY": "env-secret\n"}, "secret key in the environment holds a space"),
        ({"credentials_json": '{"secret-key": "env-secret"'}, {}, "credentials.json is not JSON"),
        ({"config_json": "[]"}, {}, "must hold a JSON object"),
        ({}, {**KEYS, "SCP_ENDPOINT": "scp.invalid"}, "not a plain http"),
        ({}, {**KEYS, "SCP_ENDPOINT": "https://scp.invalid:port"}, "not a plain http"),
        ({}, {**KEYS, "SCP_ENDPOINT": "https://me:env-secret@scp.invalid"}, "not a plain http"),
    ],
)
def test_bad_credentials_are_named_and_not_shown(
    tmp_path: Path, files: dict[str, str], variables: dict[str, str], message: str
) -> None:
    with pytest.raises((CredentialsError, RequestError), match=message) as raised:
        load_credentials({**home(tmp_path, **files), **variables})
    assert "env-secret" not in str(raised.value)
