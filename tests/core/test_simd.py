from numpy._core._multiarray_umath import __cpu_features__ as features

from fastml._core import simd

NEEDS = {
    "baseline": [],
    "avx2": ["AVX2", "FMA3"],
    "avx512": ["AVX512F", "AVX512BW"],
    "vnni": ["AVX512F", "AVX512BW", "AVX512VNNI"],
    "neon": ["ASIMD"],
    "dotprod": ["ASIMDDP"],
}


def test_the_levels_are_those_that_numpy_finds_on_this_processor():
    assert simd.levels() == [name for name in NEEDS if all(map(features.get, NEEDS[name]))]
