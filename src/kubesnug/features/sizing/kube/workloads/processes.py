"""How a pod's containers are started and probed."""

from kubesnug.cluster.kube.schema import PodVolume
from kubesnug.core.notation import parse_quantity
from kubesnug.features.sizing.kube.workloads.schema import KubeProbe, RunContainer, RunSpec, Variable
from kubesnug.features.sizing.model.workloads import Probe, Process

SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


def processes(pod: RunSpec) -> dict[str, Process]:
    return {
        each.name: Process(
            startup_probe=_probe(each.startup_probe),
            liveness_probe=_probe(each.liveness_probe),
            command_line=" ".join([*each.command, *each.args]),
            image=_image_name(each.image),
            variables={variable.name: _value(variable) for variable in each.env},
            env_from=bool(each.env_from),
            config_files=any(
                source.config_map is not None or source.secret is not None
                for volume in _mounted(pod, each)
                for source in volume.sources
            ),
            tmpfs=sum(_tmpfs_limits(pod, each)),
            unbounded_tmpfs=0 in _tmpfs_limits(pod, each),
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


def _tmpfs_limits(pod: RunSpec, container: RunContainer) -> list[float]:
    folders = (volume.empty_dir for volume in _mounted(pod, container))
    return [parse_quantity(str(each.size_limit)) for each in folders if each and each.medium == "Memory"]


def _image_name(image: str) -> str:
    path, _, last = image.rpartition("/")
    name = last.partition("@")[0].partition(":")[0]
    return f"{path.rpartition('/')[2]}/{name}" if name == "server" else name
