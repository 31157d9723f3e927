import pytest

from gresgen.common.gpu_types import wrong_types

A100, A100_80, A10, V100 = "NVIDIA A100-SXM4-40GB", "NVIDIA A100-SXM4-80GB", "NVIDIA A10", "Tesla V100-SXM2-16GB"


@pytest.mark.parametrize(
    ("cards", "wrong"),
    [
        ([("a100", A100), ("v100", V100)], []),
        ([("v100", A100), ("a100", V100)], [0, 1]),
        ([("a100", A100), ("a100", V100), ("v100", A100), ("v100", V100)], [1, 2]),
        ([("a10", A100), ("A100", A10)], [0, 1]),
        ([("a100-sxm4-80gb", A100), ("a100-sxm4-40gb", A100_80)], [0, 1]),
        ([("a100", A100), ("a100_80", A100_80)], []),
        ([("v100", A100)], [0]),
        ([("h100", "NVIDIA GH200 480GB"), ("l40", "NVIDIA L40S"), ("2080ti", "GeForce RTX 2080 Ti")], []),
        ([("fast", A100), ("slow", V100), ("tesla", A10)], []),
        ([("fast", A100), ("fast", V100), ("slow", V100)], [1]),
        ([("a100-sxm4-80gb", A100), ("a100_80gb", "NVIDIA A100 80GB PCIe")], [0]),
        ([("h100_80gb_hbm3", "NVIDIA RTX A2000")], [0]),
        ([("rtx_a6000", "Tesla T4")], [0]),
        ([("rtx_4090", "NVIDIA GeForce RTX 2080 Ti")], [0]),
        ([("rtx6000", "NVIDIA RTX A6000"), ("h100_80gb", "NVIDIA H100 PCIe"), ("mi200", "AMD Instinct MI250X")], []),
        ([("any", A100), ("any", V100)], []),
        ([(None, A100), ("a100", None)], []),
    ],
)
def test_which_cards_stand_under_a_wrong_type(cards, wrong):
    assert list(wrong_types(cards)) == wrong
