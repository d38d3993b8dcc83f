"""The clouds' own libraries against stand-ins on this machine. No real cloud or metadata server is asked."""

import hashlib
import hmac
import json
import os
import re
import socket
import sys

import pytest
from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from kubesnug.cluster.metrics import client
from kubesnug.cluster.metrics.access import PrometheusAccess
from kubesnug.core.errors import InputError, ServiceError
from tests.support.front import front_of, refusal
from tests.support.series import deployment
from tests.support.store import API, TIMES


@pytest.fixture(autouse=True)
def _nothing_but_stand_ins(monkeypatch, tmp_path, store):
    store.add(deployment("api", TIMES))
    for name in list(os.environ):
        if re.match(r"AWS_|GOOGLE_|GCE_|CLOUDSDK_|AZURE_|IDENTITY_|MSI_|\w+_proxy", name, re.IGNORECASE):
            monkeypatch.delenv(name)
    environment = {
        "HOME": str(tmp_path),
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_GCE_CHECK": "true",
        "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "google.json"),
        "AZURE_TOKEN_CREDENTIALS": "AzureCliCredential",
        "PATH": str(tmp_path),
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    resolve = socket.getaddrinfo

    def loopback_only(host, *arguments, **options):
        assert host == "127.0.0.1", f"a library tried to reach {host}"
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)


def aws_accepts(asked, secret):
    """Signature Version 4, worked out again from the request as it arrived."""
    scope, names, signature = re.fullmatch(
        r"AWS4-HMAC-SHA256 Credential=KEY/(\d+/eu-west-1/aps/aws4_request), SignedHeaders=(.+), Signature=(.+)",
        asked.headers["Authorization"],
    ).groups()
    path, _, query = asked.raw_path.partition("?")
    query = "&".join(sorted(query.split("&"), key=lambda pair: pair.split("=")))
    headers = "".join(f"{name}:{asked.headers[name]}\n" for name in names.split(";"))
    request = "\n".join([asked.method, path, query, headers, names, hashlib.sha256(asked.body).hexdigest()])
    digest = hashlib.sha256(request.encode()).hexdigest()
    key = f"AWS4{secret}".encode()
    for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{asked.headers['X-Amz-Date']}\n{scope}\n{digest}"]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex() == signature


@pytest.mark.parametrize("method", ["GET", "POST"])
async def test_aws_requests_are_signed(store, front, monkeypatch, caplog, method):
    caplog.set_level("DEBUG")
    monkeypatch.setattr(client, "LONGEST_GET", 10**6 if method == "GET" else 0)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    with pytest.raises(ServiceError, match=r"cannot sign in to AWS.*locate credentials"):
        await store.evidence(url=front.url, cloud="aws")
    for name, value in {"ACCESS_KEY_ID": "KEY", "SECRET_ACCESS_KEY": "right", "SESSION_TOKEN": "s3ss10n"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    front.intercept = lambda asked: None if aws_accepts(asked, "right") else refusal(403, "bad signature")
    assert (API, "app") in (await store.evidence(url=front.url, cloud="aws")).containers
    assert {(each.method, each.headers["X-Amz-Security-Token"]) for each in front.asked} == {(method, "s3ss10n")}
    assert "s3ss10n" not in caplog.text
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(ServiceError, match="refused access"):
        await store.evidence(url=front.url, cloud="aws")


async def test_a_google_token_is_fetched_once(store, front, tmp_path):
    with pytest.raises(ServiceError, match=r"cannot sign in to Google Cloud.*google\.json"):
        await store.evidence(url=front.url, cloud="gcp")
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    async with front_of(store.url) as google:
        google.intercept = lambda _: web.json_response({"access_token": "from-google", "expires_in": 3600})
        account = {"type": "service_account", "project_id": "shop", "client_email": "reader@example.test"}
        (tmp_path / "google.json").write_text(
            json.dumps(account | {"private_key": key.decode(), "token_uri": google.url})
        )
        assert (API, "app") in (await store.evidence(url=front.url, cloud="gcp")).containers
    assert len(google.asked) == 1
    assert {each.headers["Authorization"] for each in front.asked} == {"Bearer from-google"}


async def test_an_azure_token_is_fetched_once(store, front, tmp_path):
    with pytest.raises(ServiceError, match="cannot sign in to Azure"):
        await store.evidence(url=front.url, cloud="azure")
    token = json.dumps({"accessToken": "from-azure", "expires_on": 4_000_000_000})
    (tmp_path / "az").write_text(f"#!/bin/sh\necho \"$@\" >> '{tmp_path}/calls'\necho '{token}'\n")
    (tmp_path / "az").chmod(0o755)
    assert (API, "app") in (await store.evidence(url=front.url, cloud="Azure")).containers
    assert (tmp_path / "calls").read_text().count("https://prometheus.monitor.azure.com") == 1
    assert {each.headers["Authorization"] for each in front.asked} == {"Bearer from-azure"}


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore.auth", None)
    with pytest.raises(InputError, match=r"pip install 'kubesnug\[aws\]'"):
        PrometheusAccess(url="localhost", cloud="aws").endpoint()
