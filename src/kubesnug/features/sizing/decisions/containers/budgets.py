"""The memory limit of a program with a budget of its own, such as a heap or a cache, that may not be full yet."""

import math
import re
from typing import NamedTuple

from kubesnug.core.evidence import Jvm
from kubesnug.core.reasons import Reason
from kubesnug.core.units import GIB, MIB
from kubesnug.features.sizing.decisions.containers import jvm
from kubesnug.features.sizing.decisions.containers.draft import Draft
from kubesnug.features.sizing.model.workloads import Process


class Program(NamedTuple):
    name: str
    known_by: str  # matches the whole of its image's name, of a word of its command, or of a variable's name
    setting: str = ""  # matches what comes before its budget
    unit: float = 1  # of a number that has none
    bounded: bool = False  # the budget covers nearly all that it uses; others fork or live on the page cache
    hexadecimal: bool = False

    def budget(self, text: str) -> float:
        """The largest that the text states, or zero."""
        number = r"(?:0x)?([0-9a-f]{1,15})()" if self.hexadecimal else r"([0-9]{1,15}(?:\.[0-9]+)?)([kmgt]?)i?b?"
        found = (
            re.findall(rf"""(?i)(?<![\w-])(?:{self.setting})["']?{number}(?![\w.%])""", text) if self.setting else ()
        )
        sizes = (
            int(digits, 16) if self.hexadecimal else float(digits) * _UNITS.get(unit.lower(), self.unit)
            for digits, unit in found
        )
        return max(sizes, default=0)


_UNITS = {"k": 1024, "m": MIB, "g": GIB, "t": 1024 * GIB}
_IS = r"(?: *= *| +)"
PROGRAMS = (
    Program(
        "Node.js",
        "node|nodejs|npm|yarn|NODE_ENV|NODE_OPTIONS|--max[-_]old[-_]space[-_]size",
        f"--max[-_]old[-_]space[-_]size{_IS}",
        MIB,
        bounded=True,
    ),
    Program("Go", "GOMEMLIMIT|AUTOMEMLIMIT", "GOMEMLIMIT=", bounded=True),
    Program(
        ".NET",
        "dotnet|aspnet|(DOTNET|ASPNETCORE|COMPlus)_.*",
        "(?:DOTNET|COMPlus)_GCHeapHardLimit=",
        bounded=True,
        hexadecimal=True,
    ),
    Program(
        "memcached",
        "memcached|MEMCACHED_CACHE_SIZE",
        f"-m *|--memory-limit{_IS}|MEMCACHED_CACHE_SIZE=",
        MIB,
        bounded=True,
    ),
    Program("Varnish", "varnishd?|VARNISH_SIZE", "malloc,|VARNISH_SIZE="),
    Program("Redis", "(redis|valkey|keydb|dragonfly).*|--maxmemory", f"--maxmemory{_IS}"),
    Program(
        "PostgreSQL",
        "(postgres|postgis|timescaledb|spilo|patroni).*|PGDATA|-*shared[-_]buffers",
        f"-*shared[-_]buffers{_IS}",
        8192,
    ),
    Program(
        "MySQL",
        "(mysql|mariadb|percona).*|--innodb[-_]buffer[-_]pool[-_]size",
        f"--innodb[-_]buffer[-_]pool[-_]size{_IS}",
    ),
    Program("MongoDB", "mongo.*|--wiredTigerCacheSizeGB", f"--wiredTigerCacheSizeGB{_IS}", GIB),
    Program("Elasticsearch", "(elasticsearch|opensearch).*|(ES|OPENSEARCH)_JAVA_OPTS"),
    Program("a data store", "(cp-)?(kafka|cassandra|solr|neo4j).*|KAFKA_HEAP_OPTS"),
    Program("a data store", "(rabbitmq|clickhouse|cockroach|etcd|influxd|scylla|victoria-metrics).*|prometheus"),
)
_JVM = re.compile(
    ".*(jdk|jre|temurin|corretto).*|tomcat|jetty|wildfly|keycloak|jenkins|zookeeper|logstash|spark|flink|trino"
    r"|_?(JAVA|JVM|JDK|CATALINA|SPRING)_.*|.*\.jar"
)
# For programs that the table lacks.
_ANY_BUDGET = re.compile(
    r"(?i)(heap|mem|memory|cache|buffers?)[-_.]?(size|limit|max|bytes|[mg]b)|max[-_.]?(mem|heap)|(^| )-m *[0-9]{2}"
)
_MAY_HOLD_ONE = re.compile("(?i)_(OPTS|OPTIONS|ARGS|FLAGS)$|MEM|HEAP|CACHE|BUFFER|XMX")
_REFERENCE = re.compile(r"\$[({]?(\w+)[)}]?")
_ROOM_SHARE, _LEAST_ROOM = 0.25, 64 * MIB


def memory_limit(draft: Draft, process: Process, metrics: Jvm | None, by_use: float) -> float | None:
    """The limit that a container's use and its budgets call for. None leaves the limit as it is."""
    (text, programs), current = _read(process), draft.limits.get("memory")
    if (limit := jvm.memory_limit(draft, text, metrics, by_use)) is None:
        return None
    stated, causes = bool(flags := jvm.parse_flags(text)) or metrics is not None, []
    for program in programs:
        if budget := program.budget(text):
            stated, limit = True, max(limit, _holding(budget))
            draft.note(Reason.MEMORY_BUDGET, f"the limit holds what {program.name} may use", budget_memory=budget)
        if not (budget and program.bounded):
            causes.append((Reason.MEMORY_BUDGET, f"{program.name} may use more than its flags and variables show"))
    if not (programs or flags) and _ANY_BUDGET.search(text):
        causes.append((Reason.MEMORY_BUDGET, "a flag or a variable seems to set how much memory it uses"))
    if unseen := _unseen(process):
        causes.append((Reason.UNSEEN_SETTINGS, f"{unseen} may set how much memory it uses"))
    for reason, cause in causes:
        draft.note(reason, f"{cause}, so no limit is added or lowered")
    if causes:
        return max(limit, current) if current and stated else None
    return max(limit, min(limit + process.tmpfs, current or math.inf))


def most_memory(process: Process) -> float:
    """Where growth will end, if a budget says so."""
    text, programs = _read(process)
    budgets = [each.budget(text) for each in programs if each.bounded]
    return _holding(max(budgets)) if any(budgets) else math.inf


def hides_settings(process: Process) -> bool:
    return process.env_from or process.config_files or None in process.variables.values()


def _read(process: Process) -> tuple[str, list[Program]]:
    """All that it is told, with the flags that win last, and the programs that it seems to be."""
    variables = process.variables
    told = " ".join([*(f"{name}={value or ''}" for name, value in variables.items()), process.command_line])
    text = _REFERENCE.sub(lambda found: variables.get(found[1]) or found[0], told)
    words = {word.rpartition("/")[2] for word in re.split(r"""[\s"'=;]+""", process.command_line)}
    words = {word for word in (*words, process.image, *variables) if not word.endswith("exporter")}
    programs = [each for each in PROGRAMS if any(re.fullmatch(each.known_by, word) for word in words)]
    return text + " java" * any(map(_JVM.fullmatch, words)), programs


def _unseen(process: Process) -> str:
    if process.env_from:
        return "a ConfigMap or a Secret in envFrom"
    used = set(_REFERENCE.findall(process.command_line))
    unread = (name for name, value in process.variables.items() if value is None)
    return next((f"the variable {name}" for name in unread if name in used or _MAY_HOLD_ONE.search(name)), "")


def _holding(budget: float) -> float:
    return budget + max(_ROOM_SHARE * budget, _LEAST_ROOM)
