"""Every pod, kept up to date by a watch. To list them ten times a second would take much of the tests' CPU."""

import json
import threading
import time
from contextlib import suppress

import requests


class WatchedPods:
    def __init__(self, url, session):
        self._url, self._session = f"{url}/api/v1/pods", session
        self._pods, self._version, self._seen = {}, -1, 0
        self._changed = threading.Condition()
        self._thread, self._closed = threading.Thread(target=self._follow, daemon=True), False

    def note(self, pod):
        """The test has read or written this, so nothing older may be shown to it."""
        with self._changed:
            self._seen = max(self._seen, int(pod["metadata"].get("resourceVersion", 0)))

    def list(self):
        with self._changed:
            if not self._thread.ident:
                self._thread.start()
            seen = self._seen
            assert self._changed.wait_for(lambda: self._version >= seen, timeout=60), "the watch of pods is stuck"
            return [pod for _, pod in sorted(self._pods.items())]

    def close(self):
        self._closed = True

    def _follow(self):
        while not self._closed:
            with suppress(requests.RequestException):  # some tests restart the API server
                self._list_and_watch()
            time.sleep(0.1)

    def _list_and_watch(self):
        (answer := self._session.get(self._url, timeout=60)).raise_for_status()
        listed = answer.json()
        with self._changed:
            self._pods = {}
            self._take(listed["metadata"], listed["items"])
        with self._session.get(self._url, params={"watch": 1, "resourceVersion": self._version}, stream=True) as watch:
            watch.raise_for_status()
            for event in map(json.loads, watch.iter_lines(chunk_size=None)):
                if event["type"] == "ERROR":
                    return
                self._take(event["object"]["metadata"], [event["object"]], gone=event["type"] == "DELETED")

    def _take(self, meta, pods, *, gone=False):
        with self._changed:
            for pod in pods:
                self._pods[key := (pod["metadata"]["namespace"], pod["metadata"]["name"])] = {"kind": "Pod", **pod}
                if gone:
                    del self._pods[key]
            self._version = int(meta["resourceVersion"])
            self._changed.notify_all()
