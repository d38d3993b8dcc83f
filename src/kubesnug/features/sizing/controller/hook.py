"""Sizes a pod as it is created. It answers from memory, on the webhook's thread."""

import msgspec
from msgspec.structs import replace

from kubesnug.cluster.kube.enrolment import may_gate
from kubesnug.cluster.kube.schema import KubePod
from kubesnug.cluster.webhook.admission import Mutation, Review
from kubesnug.features.sizing.controller.knowledge import SizingState
from kubesnug.features.sizing.controller.replica import NO_RECORD
from kubesnug.features.sizing.decisions.live.containers import Sizable
from kubesnug.features.sizing.kube.resize import admission_patch


def size_new_pod(knowledge: SizingState, review: Review) -> Mutation:
    pod = msgspec.json.decode(review.object, type=KubePod)
    pod = replace(pod, metadata=replace(pod.metadata, namespace=review.namespace))
    if not may_gate(pod) or knowledge.is_colocated(pod):
        return Mutation()
    try:
        replica = knowledge.replica(pod)
        resource_policy = knowledge.resource_policy(replica)
    except ValueError:  # a round reports it
        return Mutation()
    # With a record, this is the second call: what an injector has done since the first stands.
    if replica.record is not NO_RECORD or not resource_policy.resize:
        return Mutation()
    now, settings, offers = knowledge.clock.now(), knowledge.settings, knowledge.offers
    kept_until = offers.kept_until(replica.workload, replica.asked, settings, now)
    kept_until *= kept_until > now
    aim = None if kept_until else offers.aim(replica.workload, replica.running_requests(replica.asked), settings)
    if aim and not aim.settled and knowledge.is_left_to_scheduler(pod):
        aim = None  # nothing would count it as more than its compressed requests
    terms = knowledge.terms(replica, resource_policy)
    sizes = knowledge.fit(replica, Sizable(replica.containers, replica.asked), aim, terms, now).sizes
    if sizes == replica.sizes and not kept_until:
        return Mutation()
    record = replica.record_of(sizes, aim, now, kept_until, new=True)
    return Mutation(admission_patch(pod, replica.sizes, sizes), knowledge.seal.annotations(pod.metadata, record))
