"""An advised limit never falls below what a program was told that it may use, however that is spelled."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubesnug.core.units import GIB, MIB
from tests.app.plan.test_safe_sizes import SECRET, app, mounting, used
from tests.support.inventories import read
from tests.support.sizing import size_with_limits


def advised(limit="16Gi", **container):
    (live,) = read(app(limit=limit, **container)).workloads
    return size_with_limits(live.spec, used()).standalone.containers[0].recommended.limits.get("memory")


def shell(script, **env):
    return {"command": ["sh", "-c", script], "env": env}


@pytest.mark.parametrize(
    "container",
    [
        shell("java -Xmx${HEAP:-8g} -jar a.jar", JAVA_TOOL_OPTIONS="-Xmx512m"),
        shell("java -Xmx8g -jar app.jar & java -Xmx128m -jar agent.jar"),
        shell("java -Xmx64m -jar migrate.jar && exec java -jar app.jar"),
        shell("supervise 'java -Xmx8g -jar a.jar' 'java -Xmx1g -jar b.jar'"),
        shell("java -Xmx256m $JAVA_OPTS -jar a.jar"),
        shell("java -Xmx256m $(cat /etc/flags) -jar a.jar"),
        shell("java -Xmx256m @/etc/jvm.args"),
        shell("java -Xmx256m -XX:VMOptionsFile=/etc/jvm.args"),
        shell("java -jar a.jar", JAVA_OPTS="-Xmx256m"),
        shell("echo $HEAP; start", HEAP="8192"),
        shell("memcached -m 64 -m $((8*1024))"),
        shell("bin/app -mem 8192"),
        shell("storage -memory.allowedBytes=8GB"),
        shell("ray start --object-store-memory=8000000000"),
        shell("db start --cache=8GiB"),
        shell("server --arena 8Gi"),
        shell("server +RTS -M8g"),
        *({"env": {name: "8g"}} for name in ("DRUID_XMX", "XMX", "HEAP", "MEMORY", "SPARK_WORKER_MEMORY")),
        {"env": {"ZK_SERVER_HEAP": "8192"}},
        {"env": {"JAVA_OPTS": "-Xmx8g", "MAVEN_OPTS": "-Xmx256m"}},
        {"env": {"CATALINA_OPTS": "-Xmx8g", "JAVA_OPTS": "-Xmx512m"}},
        {"env": {"MAVEN_OPTS": "-Xmx256m"}, "image": "jenkins"},
        {"env": {"JVM_ARGS": "-Xmx512m", "FLINK_PROPERTIES": "taskmanager.memory.process.size: 8g"}},
        {"env": {"N": SECRET, "JAVA_OPTS": "-Xmx1g $(N)"}},
        {"env": {"NODE_OPTIONS": "--max-old-space-size=2048 --max-semi-space-size=2048"}},
        {"env": {"NODE_OPTIONS": "--max-old-space-size=2048", "WEB_CONCURRENCY": "4"}},
        {"env": {"GOMEMLIMIT": "1GiB"}, "args": ["--cache=8GiB"]},
        {"image": "example.test/mssql/server:2022-latest"},
        {"image": "nats", "args": ["-js"]},
        mounting({"emptyDir": {"medium": "Memory"}}),
    ],
    ids=str,
)
def test_no_limit_is_added_or_lowered_beside_a_budget_that_is_not_understood(container):
    assert (advised(**container), advised(None, **container)) == (16 * GIB, None)


@pytest.mark.parametrize(
    "container",
    [
        shell("cd /app && exec java -Xmx12g \\\n -Xmx8g -XX:+HeapDumpOnOutOfMemoryError -jar a.jar"),
        shell("java -Xmx1g $JAVA_OPTS -jar a.jar", JAVA_OPTS="-Xms2g -Xmx8g"),
        {"command": ["java", "-Xmx8g"], "env": {"JAVA_TOOL_OPTIONS": "-Xmx12g"}},
        {"command": ["java", "-Xmx1g"], "env": {"_JAVA_OPTIONS": "-Xmx8g"}},
        {"command": ["bin/app", "-J-Xmx8g"]},
    ],
    ids=str,
)
def test_the_last_flag_of_one_java_command_sets_the_limit(container):
    assert advised(**container) == 10 * GIB


@given(st.permutations(["JAVA_OPTS", "CATALINA_OPTS", "JAVA_TOOL_OPTIONS", "JVM_ARGS"]), st.permutations([1, 2, 3, 8]))
def test_the_largest_heap_holds_in_any_order_of_variables(names, sizes):
    assert advised("4Gi", env={name: f"-Xmx{size}g" for name, size in zip(names, sizes, strict=True)}) == 10 * GIB


def test_ordinary_settings_do_not_keep_a_limit():
    env = {"CACHE_PORT": "6379", "CACHE_TTL": "300", "MEMBER_ID": "1", "TIMEOUT": "5m", "ADMIN": "a@example.test"}
    assert advised(env=env, args=["--port=8080", "--max-body=10MB"]) == 680 * MIB
