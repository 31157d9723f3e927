"""Slurm's readings of counts, links and names."""

from gresgen.common.gres_values import count_of as count_of
from gresgen.common.slurm_releases import Since
from gresgen.common.slurm_syntax import core_mask as core_mask
from gresgen.common.slurm_syntax import span as span


def is_shared(name: str, version: str) -> bool:
    return name == "mps" or (name == "shard" and version >= Since.SHARDS)
