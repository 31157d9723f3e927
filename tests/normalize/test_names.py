"""Type names, and the patterns that pick GPUs."""

import re

import pytest
from hypothesis import given, strategies

from gresgen.common.autodetect import detected_mig_type, detected_type
from gresgen.normalize.names import first_match, short_type

TYPES = {
    "A100-SXM4-40GB": "a100-sxm4-40gb",
    "A100-SXM4-80GB": "a100-sxm4-80gb",
    "A100 80GB PCIe": "a100_80gb_pcie",
    "A10": "a10",
    "A10G": "a10g",
    "H100 80GB HBM3": "h100_80gb_hbm3",
    "H100 NVL": "h100_nvl",
    "Tesla V100-SXM2-16GB": "v100-sxm2-16gb",
    "GeForce GTX 1080": "gtx_1080",
    "GeForce GTX 1080 Ti": "gtx_1080_ti",
    "Quadro RTX 6000": "quadro_rtx_6000",
    "RTX 6000 Ada Generation": "rtx_6000_ada_generation",
}


@pytest.mark.parametrize("brand", ["", "NVIDIA "])
@pytest.mark.parametrize(("model", "name"), TYPES.items())
def test_a_type_survives_the_brand_and_is_part_of_slurms_name(brand, model, name):
    assert short_type(brand + model) == name
    assert name in detected_type(brand + model)


@given(strategies.text())
def test_any_model_gives_a_safe_word_or_none(model):
    assert re.fullmatch(r"(?:[a-z0-9][a-z0-9_-]{0,63})?", short_type(model) or "")


def test_any_white_space_parts_words():
    assert short_type(" NVIDIA\xa0GeForce\tGTX  1080\n") == "gtx_1080"


def test_models_that_differ_only_in_a_letter_stay_apart():
    assert short_type("NVIDIA RTX 4090 D") != short_type("NVIDIA RTX 4090")
    assert short_type("AMD Instinct MI300X") != short_type("AMD Instinct MI300A")


@pytest.mark.parametrize(("from_size", "name"), [(False, "nvidia_a100_7g.80gb"), (True, "nvidia_a100_7g.79gb")])
def test_mig_types(from_size, name):
    assert detected_mig_type("NVIDIA A100-SXM4-80GB", "7g.80gb", 80384, from_size) == name


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [
        ("*a100*", True),
        ("A100*", True),
        ("NVIDIA A100-SXM4-40GB", True),
        ("A10", False),
        ("00000000:C1:00.0", True),
        ("c1:00.0", True),
        ("0001:c1:00.0", False),
        ("gpu-AB12", True),
    ],
)
def test_patterns(pattern, matches):
    for model in ("A100-SXM4-40GB", "NVIDIA A100-SXM4-40GB"):
        assert bool(first_match([pattern], model=model, pci="0000:c1:00.0", uuid="GPU-ab12")) == matches
