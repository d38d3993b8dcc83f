"""Getting in, and saying why not without giving a secret away."""

import base64
import ssl
import traceback

import pytest
import typer
from aiohttp import web
from typer.testing import CliRunner

from kubesnug.app.cli.prometheus_options import with_prometheus
from kubesnug.cluster.metrics.access import PrometheusAccess
from kubesnug.cluster.metrics.sources import NoDataError
from kubesnug.cluster.webhook.certificate import self_signed
from kubesnug.core.errors import InputError, ServiceError
from kubesnug.core.units import MIB
from tests.support.front import front_of, refusal
from tests.support.processes import free_port
from tests.support.series import deployment
from tests.support.store import TIMES

SECRET = "s3cr3t-w0rd"
BASIC = "Basic " + base64.b64encode(f"ann:{SECRET}".encode()).decode()


@pytest.fixture(autouse=True)
def _filled(request):
    if "store" in request.fixturenames:
        request.getfixturevalue("store").add(deployment("api", TIMES))


async def reads(store, **options):
    return (await store.api(**options)).memory.max() == 100 * MIB


def shown(caught):
    return "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("ending", ["", "/", "/api/v1/", "/graph"])
async def test_a_path_prefix_and_a_tenant(store, ending):
    async with front_of(store.url, prefix="/select/0/prometheus") as front:
        assert await reads(store, url=f"{front.url}{ending}?org=7", tenant="team-a", header=["X-Team: a:b", "X-B=c"])
    sent = {(each.headers["X-Scope-OrgID"], each.headers["X-Team"], each.headers["X-B"]) for each in front.asked}
    assert (sent, {each.form["org"] for each in front.asked}) == ({("team-a", "a:b", "c")}, {"7"})


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"token": SECRET}, f"Bearer {SECRET}"),
        ({"token": f"Bearer {SECRET}\n"}, f"Bearer {SECRET}"),
        ({"user": "ann", "password": SECRET}, BASIC),
        ({"in_url": f"ann:{SECRET}@"}, BASIC),
        ({"header": [f"Authorization: Key {SECRET}"]}, f"Key {SECRET}"),
    ],
)
async def test_credentials_are_sent_and_never_repeated(store, front, options, expected, caplog):
    options = dict(options)
    options["url"] = front.url.replace("//", "//" + options.pop("in_url", "")) + f"?key={SECRET}2"
    caplog.set_level("DEBUG")
    front.intercept = lambda asked: None if asked.headers.get("Authorization") == expected else refusal(401, "")
    assert await reads(store, **options)
    for status, cause in {
        401: "refused access",
        403: "refused access",
        400: "failed",
        200: "did not answer as",
    }.items():
        front.intercept = lambda asked, code=status: refusal(code, f"\x1b[2J{expected} {SECRET} {asked.form['key']}")
        with pytest.raises(ServiceError, match=cause) as caught:
            await store.evidence(**options)
        printed = shown(caught) + caplog.text + repr(store.access(**options)) + repr(store.access(**options).endpoint())
        assert not any(part in printed for part in (SECRET, BASIC.split()[1], "\x1b"))


async def test_a_token_file_is_read_again_when_it_changes(store, front, tmp_path):
    file = tmp_path / "token"
    file.write_bytes(b"\xef\xbb\xbffirst\r\n")
    async with store.reader(url=front.url, token_file=file) as prometheus:
        await prometheus.current([], TIMES[-1])
        file.write_text("second")
        await prometheus.current([], TIMES[-1])
    assert [front.asked[place].headers["Authorization"] for place in (0, -1)] == ["Bearer first", "Bearer second"]


@pytest.mark.parametrize("status", [403, 404, 501])
async def test_the_two_query_endpoints_are_enough(store, front, status):
    front.intercept = lambda asked: None if "/api/v1/query" in asked.path else refusal(status, "")
    assert await reads(store, url=front.url)


async def test_a_redirect_is_named_and_not_followed(store, front):
    async with front_of(store.url) as elsewhere:
        front.intercept = lambda _: web.Response(status=307, headers={"Location": f"{elsewhere.url}/in?key={SECRET}"})
        with pytest.raises(ServiceError, match=f"redirects to {elsewhere.url}/in;"):
            await store.evidence(url=front.url, token=SECRET)
    assert elsewhere.asked == []


async def test_a_private_ca_and_a_client_certificate(store, tmp_path):
    server, user = self_signed("127.0.0.1"), self_signed("user")
    files = {"ca": server.pem, "cert": user.pem, "key": user.key}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    tls = server.server_context()
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_verify_locations(cadata=user.pem.decode())
    async with front_of(store.url, tls=tls) as front:
        assert await reads(store, url=front.url, **{name: tmp_path / name for name in files})
        with pytest.raises(ServiceError, match=r"not trusted.*--prometheus-ca"):
            await store.evidence(url=front.url)
        with pytest.raises(ServiceError, match="cannot be reached"):
            await store.evidence(url=front.url, ca=tmp_path / "ca")


async def test_each_failure_names_its_cause(store, front):
    with pytest.raises(ServiceError, match="connection was refused") as caught:
        await store.evidence(url=f"http://ann:{SECRET}@127.0.0.1:{free_port()}/?key={SECRET}")
    assert SECRET not in shown(caught)
    with pytest.raises(ServiceError, match="path prefix"):
        await store.evidence(url=f"{store.url}/wrong")
    with pytest.raises(NoDataError, match=r'container_memory_working_set_bytes\{.*cluster="prod"\} in the last 2h'):
        await store.evidence(cluster=["prod"])
    front.intercept = lambda _: web.Response(text="<html>Sign in</html>")
    with pytest.raises(ServiceError, match=r"did not answer as Prometheus does.*Sign in"):
        await store.evidence(url=front.url)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"url": f"ftp://ann:{SECRET}@host"}, "give a URL"),
        ({"url": f"http://ann:{SECRET}/x@host"}, "percent-encode"),
        ({"url": f"http://ann:12/{SECRET}@host"}, "percent-encode"),
        ({"url": ""}, "give a URL"),
        ({"header": [f"Bearer {SECRET}"]}, "Name: value"),
        ({"header": [f"A: {SECRET}\r\nB: c"]}, "one line"),
        ({"token": ""}, "not empty"),
        ({"token": SECRET, "user": "ann"}, "one way to sign in"),
        ({"password": SECRET}, "needs --prometheus-user"),
        ({"token_file": "none"}, "none: cannot be read"),
        ({"token_file": "junk"}, "junk: is not UTF-8"),
        ({"ca": "junk"}, "junk: cannot be read as PEM"),
        ({"cert": "junk"}, "junk: not a PEM certificate"),
        ({"key": "junk"}, "needs --prometheus-cert"),
        ({"cloud": "oracle"}, "aws, gcp, azure"),
        ({"cluster": ['a"}=b']}, "not a label name"),
        ({"cluster": ["a", "b"]}, "one cluster"),
        ({"label": ["host=x"]}, "must begin with namespace="),
    ],
)
def test_a_bad_option_is_explained(options, cause, tmp_path):
    (tmp_path / "junk").write_bytes(b"\xff\xfe")
    files = {name: tmp_path / options[name] for name in ("token_file", "ca", "cert", "key") if name in options}
    with pytest.raises(InputError, match=cause) as caught:
        PrometheusAccess(**{"url": "localhost:9090", **options, **files}).endpoint()
    assert SECRET not in str(caught.value)


def test_one_decorator_gives_a_command_all_the_options():
    app, given = typer.Typer(), []

    @app.command()
    @with_prometheus
    def command(prometheus: "PrometheusAccess", days: int = 1):
        given.append((prometheus, days))

    arguments = [
        "--days",
        "3",
        "--prometheus",
        "http://p",
        "--prometheus-header",
        "A: b c",
        "--prometheus-cluster",
        "x",
    ]
    environment = {"KUBESNUG_PROMETHEUS_TOKEN": SECRET}
    assert CliRunner().invoke(app, arguments, env=environment).exit_code == 0
    assert given == [(PrometheusAccess(url="http://p", header=["A: b c"], cluster=["x"], token=SECRET), 3)]
    assert SECRET not in CliRunner().invoke(app, ["--help"], env=environment).output
