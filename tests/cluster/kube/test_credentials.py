import asyncio
import json
import os
import ssl
import sys
import threading
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from kubernetes.config import incluster_config

from kubesnug.cluster.kube import client
from kubesnug.cluster.kube.access import Access
from kubesnug.cluster.kube.client import ApiError, Kube
from kubesnug.cluster.kube.credentials import load_credentials
from kubesnug.core.errors import InputError, ServiceError


async def who_am_i(kube):
    answer = await kube.send("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    return json.loads(answer)["status"]["userInfo"]["username"]


async def signed_in_as(kubeconfig, **options):
    async with Kube(Access(kubeconfig=kubeconfig, **options)) as kube:
        return await who_am_i(kube)


@pytest.fixture
def config(control_plane, tmp_path):
    return lambda **parts: control_plane.write_kubeconfig(tmp_path / "config", **parts)


@pytest.fixture
def plugin(control_plane, tmp_path):
    """A kubeconfig's user whose plugin prints a file, and a function to set what that file says."""
    version, file = "client.authentication.k8s.io/v1", tmp_path / "credential.json"

    def answer(user, seconds):
        expiry = (datetime.now(UTC) + timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")
        status = {"token": control_plane.tokens.get(user, "revoked"), "expirationTimestamp": expiry}
        file.write_text(json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status}))

    arguments = ["-c", f"print(open({str(file)!r}).read())"]
    return {"exec": {"apiVersion": version, "command": sys.executable, "args": arguments}}, answer


async def test_a_sign_in_plugin_runs_again_only_when_its_token_expires(config, plugin):
    user, answer = plugin
    answer("alice", seconds=1)
    async with Kube(Access(kubeconfig=config(user=user))) as kube:
        answer("bob", seconds=120)
        assert await who_am_i(kube) == "bob"
        answer("alice", seconds=120)
        assert await who_am_i(kube) == "bob"


async def test_a_refused_token_is_renewed_once(config, plugin):
    user, answer = plugin
    answer("nobody", seconds=3600)
    async with Kube(Access(kubeconfig=config(user=user))) as kube:
        with pytest.raises(ApiError, match=r"401.*wrong or have expired"):
            await who_am_i(kube)
        answer("alice", seconds=3600)
        assert await who_am_i(kube) == "alice"


async def test_a_plugin_that_hangs_fails_requests_and_is_not_started_again(config, monkeypatch):
    runs, answered = [], threading.Event()

    def hanging(_, old):
        runs.append(old)
        answered.wait(60)
        return old._replace(renew_at=float("inf"))

    monkeypatch.setattr(client, "renew_credentials", hanging)
    async with Kube(Access(kubeconfig=config(), request_timeout=0.05)) as kube:
        kube.credentials = kube.credentials._replace(renew_at=0)
        failures = [await asyncio.gather(who_am_i(kube), return_exceptions=True) for _ in range(3)]
        answered.set()
    assert all("did not renew the credentials in time" in str(each) for (each,) in failures)
    await asyncio.get_running_loop().shutdown_default_executor()
    assert len(runs) == 1


async def test_a_kubeconfig_that_is_written_anew_cannot_move_us_to_another_cluster(config):
    async with Kube(Access(kubeconfig=config())) as kube:
        config(cluster={"server": "https://127.0.0.1:1"})
        kube.credentials = kube.credentials._replace(renew_at=0)
        with pytest.raises(InputError, match="names another server"):
            await who_am_i(kube)
        config()
        assert await who_am_i(kube) == "admin"


def test_a_failing_plugin_is_an_error_and_not_an_anonymous_sign_in(config, plugin):
    with pytest.raises(InputError, match=r"sign-in plugin .* gave no credentials"):
        load_credentials(Access(kubeconfig=config(user=plugin[0])))


async def test_impersonation_comes_from_the_flag_or_the_kubeconfig(control_plane, config):
    kubeconfig = config(user={"token": control_plane.tokens["admin"], "as": "carol"})
    assert await signed_in_as(kubeconfig) == "carol"
    assert await signed_in_as(kubeconfig, as_user="dave", as_groups=("a", "b")) == "dave"
    with pytest.raises(InputError, match="--as-group: needs --as"):
        await signed_in_as(config(), as_groups=("a",))


async def test_merged_files_follow_kubectls_rules_and_a_later_switch_is_ignored(
    control_plane, config, tmp_path, monkeypatch
):
    first, second = tmp_path / "first", config()
    mine = {
        "current-context": "mine",
        "contexts": [{"name": "mine", "context": {"cluster": "test", "user": "alice", "namespace": "shop"}}],
        "users": [{"name": "alice", "user": {"token": control_plane.tokens["alice"]}}],
    }
    first.write_text(json.dumps(mine))
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, (first, tmp_path / "absent", second))))

    assert await signed_in_as(None, context="test") == await signed_in_as(None, user="test") == "admin"
    async with Kube(Access()) as kube:
        first.write_text(json.dumps(mine | {"current-context": "test"}))
        kube.credentials = kube.credentials._replace(renew_at=0)
        assert (await who_am_i(kube), kube.credentials.namespace) == ("alice", "shop")


async def test_in_a_pod_the_service_account_is_used(control_plane, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(control_plane.tokens["bob"] + "\n")
    (tmp_path / "namespace").write_text("kubesnug")
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(control_plane.certificate))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(control_plane.port))
    async with Kube(Access()) as kube:
        assert (await who_am_i(kube), kube.credentials.namespace) == ("bob", "kubesnug")


async def test_the_certificate_is_checked_against_the_configured_name(control_plane, config):
    server = {"server": f"https://localhost:{control_plane.port}"}
    with pytest.raises(ServiceError, match="certificate"):
        await signed_in_as(config(cluster=server))
    assert await signed_in_as(config(cluster=server | {"tls-server-name": "kubernetes.test"})) == "admin"


def issued(name, issuer=None, *, authority):
    """A certificate and its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    validity = now - timedelta(days=1), now + timedelta(days=1)
    builder = x509.CertificateBuilder(issuer[0].subject if issuer else subject, subject, key.public_key(), 1, *validity)
    builder = builder.add_extension(x509.BasicConstraints(authority, None), critical=True)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
    return builder.sign(issuer[1] if issuer else key, hashes.SHA256()), key


async def test_an_intermediate_authority_is_trusted_without_its_root(config, tmp_path):
    authority = issued("cluster", issued("company", authority=True), authority=True)
    certificate, key = issued("api.test", authority, authority=False)
    pem = serialization.Encoding.PEM
    (trusted := tmp_path / "ca.pem").write_bytes(authority[0].public_bytes(pem))
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (chain := tmp_path / "server.pem").write_bytes(private + certificate.public_bytes(pem))
    (tls := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)).load_cert_chain(chain)

    server = RawTestServer(lambda _: asyncio.sleep(0, web.Response(text="7")))
    await server.start_server(ssl=tls)
    cluster = {"server": str(server.make_url("")), "certificate-authority": str(trusted), "tls-server-name": "api.test"}
    async with server, Kube(Access(kubeconfig=config(cluster=cluster))) as kube:
        assert await kube.get("/version", int) == 7


@pytest.mark.parametrize(
    ("host", "variables", "proxy"),
    [
        ("api.test", {"HTTPS_PROXY": "proxy.test:3128"}, "http://proxy.test:3128"),
        ("api.test", {"HTTPS_PROXY": "http://proxy.test", "NO_PROXY": ".test"}, None),
        ("api.test", {"ALL_PROXY": "socks5://proxy.test", "HTTP_PROXY": "http://proxy.test"}, None),
        ("127.0.0.1", {"HTTPS_PROXY": "http://proxy.test"}, None),
    ],
)
def test_the_environments_proxy_is_chosen_as_kubectl_does(config, monkeypatch, host, variables, proxy):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert load_credentials(Access(kubeconfig=config(cluster={"server": f"https://{host}:6443"}))).proxy == proxy


async def test_requests_go_through_the_configured_proxy(control_plane, config):
    asked = []

    async def pipe(reader, writer):
        while data := await reader.read(2**16):
            writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).split()[:2])
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", control_plane.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer), return_exceptions=True)

    async with await asyncio.start_server(tunnel, "127.0.0.1") as proxy:
        url = f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        assert await signed_in_as(config(cluster={"proxy-url": url})) == "admin"
    assert asked == [[b"CONNECT", f"127.0.0.1:{control_plane.port}".encode()]]


CONTEXT = "current-context: a\ncontexts: [{name: a, context: {cluster: a, user: a}}]\n"
CLUSTER = "clusters: [{name: a, cluster: {server: 'https://127.0.0.1:1'%s}}]\n"
USER = "users: [{name: a, user: {token: s3cret}}]\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "no such file"),
        ("", "empty"),
        ("users:\n- user: {token: s3cret\n", "line 3: not valid YAML"),
        ("- s3cret", "not a valid kubeconfig"),
        (CONTEXT + "clusters: [{cluster: {}}]", "lacks the key 'name'"),
        (USER, "no current context"),
        (USER + "current-context: b", "no context 'b'; it has none"),
        (CONTEXT + USER, "no cluster 'a'"),
        (CONTEXT + USER + "clusters: [{name: a, cluster: {}}]", "cluster 'a' has no server"),
        (CONTEXT + USER + CLUSTER % ", certificate-authority: gone.pem", "gone.pem"),
        (CONTEXT + USER + CLUSTER % ", certificate-authority-data: bm8=", "certificate or key is unusable"),
        (CONTEXT + CLUSTER % "" + 'users: [{name: a, user: {token: "s3cret\\nmore"}}]', "control character"),
    ],
)
def test_a_bad_kubeconfig_is_named_with_the_cause_and_without_its_secrets(tmp_path, text, message):
    file = tmp_path / "config"
    if text is not None:
        file.write_text(text)
    with pytest.raises(InputError, match=message) as caught:
        load_credentials(Access(kubeconfig=file))
    assert str(caught.value).startswith(str(file))
    assert "s3cret" not in str(caught.value)
