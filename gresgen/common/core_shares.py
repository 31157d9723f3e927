"""Share a node's cores out among tasks, so that each is near its GPU."""

from typing import Callable, Dict, FrozenSet, List, Set

Cores = List[Set[int]]


def share_cores(
    cores: Cores, near: List[Set[int]], least_cpus: int = 1, socket_of: Callable[[int], Set[int]] = lambda cpu: set()
) -> List[Set[int]]:
    """Give each task its CPUs. `cores` holds the CPUs of each core, and `near` the CPUs near each task's GPU.

    Tasks with the same near cores split them evenly. If that leaves one with fewer than `least_cpus`, every task gets
    an equal number of cores instead: near ones first, and then from their socket. Tasks share a core only where there
    are more tasks than cores.
    """
    cpus = {cpu for core in cores for cpu in core}
    if len(cpus) < len(near):
        return [own & cpus or cpus for own in near]
    if len(cores) < len(near) or len(cores) // len(near) * max(map(len, cores)) < least_cpus:
        cores = [{cpu} for core in cores for cpu in sorted(core)]
    shares = _split_near_cores(cores, near)
    if any(sum(map(len, share)) < max(least_cpus, 1) for share in shares):
        shares = _made_equal(shares, cores, [socket_of(min(own)) for own in near])
    return [{cpu for core in share for cpu in core} for share in shares]


def _split_near_cores(cores: Cores, near: List[Set[int]]) -> List[Cores]:
    tasks_near: Dict[FrozenSet[int], List[int]] = {}
    for task, own in enumerate(near):
        tasks_near.setdefault(frozenset(own), []).append(task)
    shares: List[Cores] = [[] for _ in near]
    # Where the near CPUs overlap, the tasks with the fewest go first.
    for cpus, tasks in sorted(tasks_near.items(), key=lambda pair: (len(pair[0]), pair[1])):
        found, cores = [core for core in cores if core & cpus], [core for core in cores if not core & cpus]
        for position, task in enumerate(tasks):
            shares[task] = found[len(found) * position // len(tasks) : len(found) * (position + 1) // len(tasks)]
    return shares


def _made_equal(shares: List[Cores], cores: Cores, sockets: List[Set[int]]) -> List[Cores]:
    size = len(cores) // len(shares)
    shares = [share[:size] for share in shares]
    taken = {min(core) for share in shares for core in share}
    for places in (sockets, [{min(core) for core in cores}] * len(shares)):
        for share, place in zip(shares, places):
            share += [core for core in cores if min(core) not in taken and core & place][: size - len(share)]
            taken.update(map(min, share))
    return shares
