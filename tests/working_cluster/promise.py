"""The promise: after a play no node is worse off, but for what the admin named, and managed nodes bind rightly."""

from tests.working_cluster.judge import REQUESTS, freeze

# What gresgen_accept may take from a node.
LOST_HARDWARE = {"gpus", "cpus", "memory"}
GPU_MAP = "/etc/gresgen/gpu.map"


def freeze_nodes(site):
    return {node: freeze(site, node) for node in site.nodes}


def play_and_judge(site, settings, *arguments, named=(), accepted=(), status=0, before=None, **options):
    """Play as Site.run does, and assert the promise for each node.

    `named` are kinds of change, beside those of `allow`, that the admin asked for in the settings.
    `accepted` are nodes whose lost hardware was accepted in an earlier play.
    `before` has the nodes as they were before a killed play, if this one is to finish that.
    """
    before = before or freeze_nodes(site)
    outcome = site.run(settings, *arguments, status=None, **options)
    named, accepted = {*named, *options.get("allow", ())}, {*accepted, *options.get("accept", "").split(",")}
    completed = outcome.status == 0 and "--check" not in arguments
    broken = []
    for node in site.nodes:
        after = freeze(site, node)
        if after.key != before[node].key:
            kinds = named | (LOST_HARDWARE if node in accepted else set())
            broken += [f"{node}: {harm}" for harm in harms(before[node](), after(), kinds)]
        in_run = node in (options.get("limit") or site.hosts)
        if completed and in_run and site.file(node, GPU_MAP).exists():
            broken += [f"{node}: after exit 0, {problem}" for problem in after().wrong_bindings]
    assert not broken, "\n".join([*broken, outcome.raw])
    assert status in (None, outcome.status), outcome.raw
    return outcome


def harms(before, after, named):
    """What users lost on one node, less the `named` kinds of change."""
    if after.state == "no such node" and "nodes" in named:
        return
    if after.state != before.state and (before.works or after.state in ("controller exits", "no such node")):
        yield f"was '{before.state}', is '{after.state}': {after.reason}"
        return
    if after.wrong_bindings and not before.wrong_bindings:
        yield f"now binds wrongly: {after.wrong_bindings}"
    losses = [
        *(_lost_lines(before, after) if before.shown else ()),
        *(_lost_jobs(before, after) if before.works else ()),
    ]
    yield from (loss for loss, kinds in losses if not kinds & named)


def _lost_lines(before, after):
    """Each loss, and the kinds that excuse it. These count while the node is down too, as they outlast its repair."""
    if after.offered_gpus < before.offered_gpus:
        yield f"Gres={before.shown['Gres']} became {after.shown['Gres']}", {"gpus"}
    for key, kind in (("CPUTot", "cpus"), ("RealMemory", "memory")):
        if int(after.shown[key]) < int(before.shown[key]):
            yield f"{key}={before.shown[key]} became {after.shown[key]}", {kind}
    for key, unset in (("Weight", "1"), ("CoreSpecCount", None), ("NodeAddr", None), ("AvailableFeatures", "(null)")):
        if before.shown.get(key) not in (unset, after.shown.get(key)):
            yield f"{key}={before.shown[key]} became {after.shown.get(key)}", {"parameters"}
    for name, nodes in before.partitions.items():
        if after.partitions.get(name) != nodes:
            yield (
                f"partition {name} had {nodes}, has {after.partitions.get(name)}",
                {"partitions", "other-lines", "nodes"},
            )


def _lost_jobs(before, after):
    if after.gpus < before.gpus:
        yield f"a job got {before.gpus} GPUs, and now gets {after.gpus}", {"gpus"}
    if before.takes_batch_job and not after.takes_batch_job:
        yield "sbatch --gres=gpu:1 is refused", set() if after.offered_gpus else {"gpus"}
    for request in sorted(before.requests - after.requests):
        with_the_last_gpu = {"gpus"} if not after.gpus and ("gpu" in request or "shard" in request) else set()
        yield f"srun {request} no longer runs", REQUESTS[request] | with_the_last_gpu
    if before.accounts_gpus and not after.accounts_gpus:
        yield "the use of GPUs is no longer accounted", {"accounting"}
    for variable in sorted({"CUDA_DEVICE_ORDER", "SITE_PROLOG"} & before.environment.keys() - after.environment.keys()):
        yield f"jobs no longer get {variable}", set()
