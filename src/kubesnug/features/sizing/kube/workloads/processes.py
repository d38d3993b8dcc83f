"""How a pod's containers are started and probed."""

from kubesnug.cluster.kube.schema import PodVolume
from kubesnug.core.notation import parse_quantity
from kubesnug.features.sizing.kube.workloads.schema import KubeProbe, RunContainer, RunSpec, Variable
from kubesnug.features.sizing.model.workloads import Probe, Process

# Besides the JVM's own variables, start scripts read ones such as JAVA_OPTS, CATALINA_OPTS and KAFKA_HEAP_OPTS.
FLAG_ENDINGS = ("_OPTS", "_OPTIONS", "_ARGS", "_FLAGS")
READ_FIRST = ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS")
READ_LAST = "_JAVA_OPTIONS"
SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


def processes(pod: RunSpec) -> dict[str, Process]:
    return {
        each.name: Process(
            startup_probe=_probe(each.startup_probe),
            liveness_probe=_probe(each.liveness_probe),
            command_line=_command_line(each),
            image=each.image.rpartition("/")[2].partition("@")[0].partition(":")[0],
            variables={variable.name: _value(variable) for variable in each.env},
            env_from=bool(each.env_from),
            config_files=any(
                source.config_map is not None or source.secret is not None
                for volume in _mounted(pod, each)
                for source in volume.sources
            ),
            tmpfs=sum(
                parse_quantity(str(volume.empty_dir.size_limit))
                for volume in _mounted(pod, each)
                if volume.empty_dir and volume.empty_dir.medium == "Memory"
            ),
        )
        for each in (*pod.init_containers, *pod.containers)
    }


def _value(variable: Variable) -> str | None:
    source = variable.value_from
    elsewhere = source and (source.config_map_key_ref is not None or source.secret_key_ref is not None)
    return None if elsewhere else variable.value


def _mounted(pod: RunSpec, container: RunContainer) -> list[PodVolume]:
    names = {each.name for each in container.volume_mounts if each.mount_path != SERVICE_ACCOUNT}
    return [each for each in pod.volumes if each.name in names]


def _probe(probe: KubeProbe | None) -> Probe | None:
    if probe is None:
        return None
    return Probe(probe.initial_delay_seconds, probe.period_seconds, probe.failure_threshold)


def _command_line(container: RunContainer) -> str:
    flags = {each.name: each.value for each in container.env if each.name.endswith(FLAG_ENDINGS)}
    first, last = [flags.pop(name, "") for name in READ_FIRST], flags.pop(READ_LAST, "")
    return " ".join(filter(None, [*first, *flags.values(), *container.command, *container.args, last]))
