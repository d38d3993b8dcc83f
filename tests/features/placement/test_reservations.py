import asyncio

from kubesnug.features.placement.controller.reservations import HandOvers


async def test_room_on_one_node_is_handed_over_only_once_the_last_pod_there_is_bound():
    reservations, handed, bound = HandOvers(), [], set()

    async def hand_over(pod):
        handed.append(pod)
        return True

    def begin(pod, node):
        return asyncio.create_task(reservations.in_turn(node, hand_over(pod), lambda: pod in bound))

    tasks = [begin("first", "a"), begin("second", "a"), begin("elsewhere", "b")]
    bound.add("elsewhere")
    await tasks[2]
    assert handed == ["first", "elsewhere"]
    bound |= {"first", "second"}
    assert await asyncio.gather(*tasks) == [True] * 3
    assert handed[-1] == "second"
