"""Sizes a pod as it is created. It answers from memory, on the webhook's thread."""

import time

import msgspec
from msgspec.structs import replace

from kubesnug.adapters.kube.enrolment import may_gate
from kubesnug.adapters.kube.schema import KubePod
from kubesnug.adapters.kube.sizes.resize import admission_patch
from kubesnug.decisions.sizing.live.containers import Sizable
from kubesnug.drivers.control.sizes.knowledge import Knowledge
from kubesnug.drivers.control.sizes.replica import NO_RECORD
from kubesnug.drivers.control.webhook.admission import Mutation, Review


def size_new_pod(knowledge: Knowledge, review: Review) -> Mutation:
    pod = msgspec.json.decode(review.object, type=KubePod)
    pod = replace(pod, metadata=replace(pod.metadata, namespace=review.namespace))
    if not may_gate(pod) or knowledge.is_guest(pod):
        return Mutation()
    try:
        replica = knowledge.replica(pod)
        wishes = knowledge.wishes(replica)
    except ValueError:  # a round reports it
        return Mutation()
    # With a record, this is the second call: what an injector has done since the first stands.
    if replica.record is not NO_RECORD or not wishes.resize:
        return Mutation()
    now, settings, offers = time.time(), knowledge.settings, knowledge.offers
    kept_until = offers.kept_until(replica.workload, replica.asked, settings, now)
    kept_until *= kept_until > now
    aim = None if kept_until else offers.aim(replica.workload, replica.running_requests(replica.asked), settings)
    terms = knowledge.terms(replica, wishes)
    sizes = knowledge.fit(replica, Sizable(replica.containers, replica.asked), aim, terms, now).sizes
    if sizes == replica.sizes and not kept_until:
        return Mutation()
    record = replica.record_of(sizes, aim, now, kept_until, new=True)
    return Mutation(admission_patch(pod, replica.sizes, sizes), knowledge.seal.annotations(pod.metadata, record))
