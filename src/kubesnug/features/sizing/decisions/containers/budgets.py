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

    @property
    def pattern(self) -> str:
        number = r"(?:0x)?([0-9a-f]{1,15})()" if self.hexadecimal else r"([0-9]{1,15}(?:\.[0-9]+)?)([kmgt]?)i?b?"
        return rf"""(?i)(?<![\w-])(?:{self.setting or "(?!)"})["']?{number}(?![\w.%])"""

    def budgets(self, text: str) -> list[float]:
        return [
            int(digits, 16) if self.hexadecimal else float(digits) * _UNITS.get(unit.lower(), self.unit)
            for digits, unit in re.findall(self.pattern, text)
        ]


class _Told(NamedTuple):
    """What a container's command and variables say, with references to variables filled in."""

    text: str
    programs: list[Program]
    heaps: jvm.Heaps
    unread: str  # the text without the budgets that are understood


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
    Program("a data store", "(mssql|azure-sql).*|sqlservr|MSSQL_(PID|SA_PASSWORD)|nats(-server)?"),
)
_JVM = re.compile(
    ".*(jdk|jre|temurin|corretto).*|tomcat|jetty|wildfly|keycloak|jenkins|zookeeper|logstash|spark|flink|trino"
    r"|_?(JAVA|JVM|JDK|CATALINA|SPRING)_.*|.*\.jar"
)
# Anything that may be a budget. A false match only keeps a limit.
_LIKE_A_BUDGET = re.compile(
    r"""(?ix)
      (heap|mem|memory|cache|buffers?)[-_.]?(size|limit|max|bytes|[mg]b) | max[-_.]?(mem|heap)
    # A name that speaks of memory, with a number or something that is worked out later.
    | (heap|mem(?!ber)|cache|buffer|xm[sx]|space[-_]size|mmscs|(?<![a-z])(ram|rss)(?![a-z]))[\w.-]{0,60}
      (?<!port)(?<!host)(?<!ttl)(?<!timeout)(?<!seconds) [ =:"']{1,5} [0-9$`]
    | -xm[sx] | (?<!\S)-m[ ]*([0-9]{2}|["']?[$`])
    # A large size under any name.
    | (?<![\w.])(-[a-z]{1,4})? ([0-9]{1,9}(\.[0-9]+)?[gt] | [0-9]{3,9}m | [0-9]{6,12}k) i?b? (?![\w-])
    # More flags, from a file or from the image's variables.
    | (?<![^\s"'=])@[\w./$]+ | -XX:(Flags|VMOptionsFile)= | [(`]cat[ ]
    | \$[({]?\w{0,60}_(OPTS|OPTIONS|ARGS|FLAGS)
    """
)
_MANY_PROCESSES = re.compile(r"(?i)WEB_CONCURRENCY|workers|\bpm2")
_MAY_HOLD_ONE = re.compile("(?i)_(OPTS|OPTIONS|ARGS|FLAGS)$|MEM|HEAP|CACHE|BUFFER|XMX")
_REFERENCE = re.compile(r"\$[({]?(\w+)[)}]?")
_ROOM_SHARE, _LEAST_ROOM = 0.25, 64 * MIB


def memory_limit(draft: Draft, process: Process, metrics: Jvm | None, by_use: float) -> float | None:
    """The limit that a container's use and its budgets call for. None leaves the limit as it is."""
    told, current = _read(process), draft.limits.get("memory")
    if (limit := jvm.memory_limit(draft, told.heaps.largest, metrics, by_use)) is None:
        return None
    count, doubts = told.heaps.stated, []
    for program in told.programs:
        budgets = program.budgets(told.text)
        if budget := max(budgets, default=0):
            count, limit = count + len(budgets), max(limit, _holding(budget))
            draft.note(Reason.MEMORY_BUDGET, f"the limit holds what {program.name} may use", budget_memory=budget)
        if not (budget and program.bounded):
            doubts.append(f"{program.name} may use more than its flags and variables show")
    if count > 1 or (count and _MANY_PROCESSES.search(told.text)):
        doubts.append("it may run several processes, whose budgets add up")
    if told.heaps.stated and not told.heaps.complete:
        doubts.append("the heap size that is stated may be another JVM's")
    if _LIKE_A_BUDGET.search(told.unread):
        doubts.append("a flag or a variable seems to set how much memory it uses")
    if process.unbounded_tmpfs:
        doubts.append("it mounts a volume in memory that has no sizeLimit")
    causes = [(Reason.MEMORY_BUDGET, each) for each in doubts]
    if unseen := _unseen(process):
        causes.append((Reason.UNSEEN_SETTINGS, f"{unseen} may set how much memory it uses"))
    for reason, cause in causes:
        draft.note(reason, f"{cause}, so no limit is added or lowered")
    if causes:
        return max(limit, current) if current and (count or metrics is not None) else None
    return max(limit, min(limit + process.tmpfs, current or math.inf))


def most_memory(process: Process) -> float:
    """Where growth will end, if a budget says so."""
    told = _read(process)
    budgets = [budget for each in told.programs if each.bounded for budget in each.budgets(told.text)]
    return _holding(sum(budgets)) if any(budgets) and not _LIKE_A_BUDGET.search(told.unread) else math.inf


def runs_jvm(process: Process) -> bool:
    return _read(process).heaps.largest is not None


def hides_settings(process: Process) -> bool:
    return process.env_from or process.config_files or None in process.variables.values()


def _read(process: Process) -> _Told:
    def filled(text: str) -> str:
        return _REFERENCE.sub(lambda found: process.variables.get(found[1]) or found[0], text)

    command, passed = filled(process.command_line), _references(process)
    variables = {name: filled(value or "") for name, value in process.variables.items()}
    text = "\n".join([*(f"{name}={value}" for name, value in variables.items()), command])
    words = {word.rpartition("/")[2] for word in re.split(r"""[\s"'=;]+""", process.command_line)}
    words = {word for word in (*words, process.image, *variables) if not word.endswith("exporter")}
    programs = [each for each in PROGRAMS if any(re.fullmatch(each.known_by, word) for word in words)]
    unread = jvm.without_known_flags(text)
    for program in programs:
        unread = re.sub(program.pattern, "", unread)
    # A variable that only fills in a known flag, as in -Xmx$(HEAP), is read there.
    for name in passed & variables.keys():
        if unread.count(variables[name]) == 1:
            unread = unread.replace(f"{name}={variables[name]}\n", "")
    in_command = set(_REFERENCE.findall(process.command_line))
    heaps = jvm.read_heaps(command, {name: value for name, value in variables.items() if name not in in_command})
    if heaps.largest is None and any(map(_JVM.fullmatch, words)):
        heaps = heaps._replace(largest=jvm.Flags())
    return _Told(text, programs, heaps, unread)


def _references(process: Process) -> set[str]:
    return set(_REFERENCE.findall(" ".join(filter(None, [process.command_line, *process.variables.values()]))))


def _unseen(process: Process) -> str:
    if process.env_from:
        return "a ConfigMap or a Secret in envFrom"
    used = _references(process)
    unread = (name for name, value in process.variables.items() if value is None)
    return next((f"the variable {name}" for name in unread if name in used or _MAY_HOLD_ONE.search(name)), "")


def _holding(budget: float) -> float:
    return budget + max(_ROOM_SHARE * budget, _LEAST_ROOM)
