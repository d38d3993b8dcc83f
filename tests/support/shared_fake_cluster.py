"""A fake cluster for Jobs' pods and for resizes."""

from tests.support.fake_cluster import FakeCluster


class SharedFakeCluster(FakeCluster):
    """Its kubelets also apply resizes, and report the end of a pod that a Job's finalizer keeps."""

    slow_to_stop = frozenset()  # the apps whose pods go on running after they were told to stop

    def _stop(self, pod):
        if pod["metadata"].get("labels", {}).get("app") not in self.slow_to_stop:
            self.finish(pod, "Failed")
            super()._stop(pod)

    def sync(self):
        super().sync()
        for pod in self._api.watched_pods(self._namespace):
            if pod["status"]["phase"] == "Running":
                self._answer_resize(pod)
