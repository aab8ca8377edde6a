from hypothesis import given
from hypothesis import strategies as st

from jaxci.standalone.placement import TOGETHER_TICKETS, LeaseRequest, Load, Share, grants

CAPACITY = {"a": 8, "b": 8, "c": 16}


def request(count=1, memory=2, slots=12, ticket=0, arrived=0.0, devices="abc"):
    made = LeaseRequest(
        count, [Share(device, CAPACITY[device], memory, slots) for device in devices]
    )
    made.ticket, made.arrived = ticket, arrived
    return made


def decide(load, waiting):
    queues = {}
    for made in waiting:
        key = made.count, *((s.device, s.memory, s.slots) for s in made.shares)
        queues.setdefault(key, []).append(made)
    return grants(load, [iter(queue) for queue in queues.values()])


def placed(granted):
    return ["".join(made.shares[index].device for index in chosen) for made, chosen in granted]


def test_leases_spread_before_they_stack():
    assert placed(decide(Load(), [request() for _ in range(6)])) == list("cabcab")


def test_an_exclusive_lease_keeps_others_off():
    waiting = [request(slots=1, devices="a"), request(devices="a"), request(devices="ab")]
    assert placed(decide(Load(), waiting)) == ["a", "b"]


def busy():
    load = Load()
    load.add(request(devices="a"), [0])
    return load


def test_a_small_request_may_pass_a_large_one_that_came_with_it():
    assert placed(decide(busy(), [request(3, slots=1), request(ticket=1)])) == ["c"]


def test_later_small_requests_wait_for_a_large_one():
    for late in (request(ticket=TOGETHER_TICKETS + 1), request(ticket=1, arrived=3.5)):
        assert decide(busy(), [request(3, slots=1), late]) == []


def test_a_waiting_request_reserves_only_its_own_devices():
    waiting = [request(slots=1, devices="a"), request(ticket=1, arrived=60.0)]
    assert placed(decide(busy(), waiting)) == ["c"]


NEEDS = st.lists(st.tuples(st.integers(1, 3), st.integers(1, 8), st.sampled_from([1, 2, 12])))


@given(NEEDS, st.randoms(use_true_random=False))
def test_no_device_is_ever_over_capacity_and_everyone_is_served(needs, random):
    waiting = [request(*need, ticket=n, arrived=float(n)) for n, need in enumerate(needs)]
    running = []
    while waiting:
        load = Load()
        for made, chosen in running:
            load.add(made, chosen)
        for made, chosen in decide(load, waiting):
            assert len(set(chosen)) == made.count
            waiting.remove(made)
            running.append((made, chosen))
        for device, capacity in CAPACITY.items():
            shares = [r.shares[i] for r, chosen in running for i in chosen]
            shares = [share for share in shares if share.device == device]
            assert sum(share.memory for share in shares) <= capacity
            assert all(len(shares) <= share.slots for share in shares)
        assert running, "deadlock"
        running.pop(random.randrange(len(running)))
