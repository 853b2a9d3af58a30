"""Values, bit for bit against torch."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from llvmlite import binding

import taskmerge
from taskmerge import Recipe, Vector, kernels, stream
from taskmerge.kernels import Formula, Kernel
from taskmerge.tensors import BLOCK, StoredTensor

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32


@pytest.mark.parametrize(
    ("base_dtype", "tuned_dtype", "dtype"),
    [
        (BF16, BF16, "base"),
        (F16, F16, "base"),
        (F32, F32, "base"),
        (BF16, F32, "base"),
        (BF16, BF16, "float32"),
        (F32, F32, "bfloat16"),
        (BF16, F16, "float16"),
    ],
)
def test_result_is_the_fp32_formula_rounded_once(bench, monkeypatch, base_dtype, tuned_dtype, dtype):
    monkeypatch.setattr(stream, "PIECE", 2 * BLOCK)
    shapes = {"long": (5 * BLOCK + 7,), "scalar": (), "empty": (0, 3), "odd": (3,), "conv": (2, 3, 4, 5)}
    base = {name: bench.random(*shape, dtype=base_dtype) for name, shape in shapes.items()}
    tuned = bench.trained(base, dtype=tuned_dtype)
    folders = bench.save("base", base, shards=2), bench.save("tuned", tuned, shards=3)
    bench.merge(*folders, alpha=[0.3, -0.7, 1.5], dtype=dtype)
    for alpha in (0.3, -0.7, 1.5):
        expected = bench.formula(base, tuned, alpha, getattr(torch, dtype, None))
        bench.assert_holds(expected, bench.out / f"alpha-{alpha}")


def convert(values, source, dtype):
    out, is_finite, _ = Kernel(Formula((source,), (), (), dtype), len(values)).blend((values,), 0)
    return out, is_finite


@pytest.mark.parametrize(("name", "dtype"), [("BF16", BF16), ("F16", F16)])
def test_conversions_match_torch_at_every_value_and_every_tie(name, dtype):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16)
    exact, _ = convert(every.numpy(), name, "F32")
    np.testing.assert_array_equal(exact, every.view(dtype).float().numpy())

    values = np.sort(exact[np.isfinite(exact)]).astype(np.float64)
    ties = ((values[1:] + values[:-1]) / 2).astype(np.float32)
    cases = np.concatenate([ties, *(np.nextafter(ties, np.float32(end)) for end in (np.inf, -np.inf))])
    out, is_finite = convert(cases, "F32", name)
    assert is_finite
    np.testing.assert_array_equal(out.view(np.int16), torch.from_numpy(cases).to(dtype).view(torch.int16))


@given(
    st.lists(st.floats(width=32), min_size=1, max_size=70), st.sampled_from([("BF16", BF16), ("F16", F16)])
)
def test_rounding_reports_exactly_the_values_that_are_not_finite(values, target):
    expected = torch.tensor(values, dtype=F32).to(target[1]).isfinite().all()
    assert convert(np.array(values, np.float32), "F32", target[0])[1] == expected


def test_alpha_zero_and_one_are_copies(bench):
    base = {"w": torch.tensor([-0.0, 1e8, 1.0, 3e38])}
    tuned = {"w": torch.tensor([1.0, 1e-3, -0.0, -3e38])}
    bench.merge(base, tuned, alpha=np.array([0.0, 1.0]))
    bench.assert_holds(base, bench.out / "alpha-0")
    bench.assert_holds(tuned, bench.out / "alpha-1")


def test_vectors_have_their_own_origins_and_literal_weights(bench):
    pretrained = {"w": bench.random(50, 40)}
    instruct, cpt = bench.trained(pretrained), bench.trained(pretrained)
    start = bench.trained(instruct)
    sft = bench.trained(start, dtype=F32)
    recipe = Recipe(
        base=bench.save("instruct", instruct),
        vectors=[
            Vector(tuned=bench.save("cpt", cpt), origin=bench.save("pretrained", pretrained), weight=[1, 0]),
            Vector(tuned=bench.save("sft", sft), origin=bench.save("start", start), weight=-0.3),
        ],
        out=bench.out,
    )
    taskmerge.run_recipe(recipe)
    for a in (1, 0):
        total = instruct["w"].float() + a * (cpt["w"].float() - pretrained["w"].float())
        total += -0.3 * (sft["w"] - start["w"].float())
        bench.assert_holds({"w": total.to(BF16)}, bench.out / f"alpha-{a}")


def test_patterns_set_weights_and_the_first_match_counts(bench):
    base = {name: bench.random(99) for name in ("visual.merger.w", "visual.block.w", "text.w")}
    tuned = bench.trained(base)
    report = bench.merge(base, tuned, patterns={"*merger*": 0.5, "visual.*": 0})
    expected = bench.formula(base, tuned) | {"visual.block.w": base["visual.block.w"]}
    bench.assert_holds(expected | {"visual.merger.w": bench.formula(base, tuned, 0.5)["visual.merger.w"]})
    assert report.tensors.copied == ["visual.block.w"]


def test_a_pattern_that_matches_nothing_is_refused(bench):
    base = {"visual.w": bench.random(4)}
    bench.refuses(base, base, r"'\*vision\*' matches no tensor.*visual.w", patterns={"*vision*": 0})


def test_a_sweep_reads_each_input_once(bench, monkeypatch):
    reads, blocks = [], StoredTensor.blocks
    monkeypatch.setattr(StoredTensor, "blocks", lambda self, *span: reads.append(span) or blocks(self, *span))
    base = {"w": bench.random(100)}
    report = bench.merge(base, bench.trained(base), alpha=[0.1, 0.25, 0.5, 0.75])
    assert len(report.outputs) == 4
    assert reads == [(0, 100), (0, 100)]


@pytest.mark.parametrize(("std", "realised"), [(2e-5, 0.06), (1e-4, 0.16), (1e-3, 0.25)])
def test_realised_alpha_shows_what_rounding_swallowed(bench, std, realised):
    base = {"w": bench.random(400_000)}
    tuned = bench.trained(base, std)
    report = bench.merge(base, tuned)
    update, moved = (model["w"].double() - base["w"].double() for model in (tuned, bench.load()))
    assert report.outputs[0].realised == [pytest.approx(float(moved @ update / (update @ update)), abs=1e-4)]
    assert report.outputs[0].realised == [pytest.approx(realised, abs=0.015)]
    assert any("rounding kept" in note for note in report.notes) == (realised < 0.25)


@pytest.mark.parametrize("dtype", [BF16, F16])
def test_stochastic_rounding_is_unbiased_seeded_and_picks_a_neighbour(bench, monkeypatch, dtype):
    base = {"a": bench.random(3 * BLOCK, dtype=dtype), "b": torch.zeros(1000, dtype=dtype)}
    tuned = bench.trained(base, 1e-5, F32)
    folders = bench.save("base", base), bench.save("tuned", tuned)
    report = bench.merge(*folders, rounding="stochastic")
    first, exact = bench.load(), bench.formula(base, tuned, dtype=F32)
    assert report.outputs[0].realised == [pytest.approx(0.25, abs=0.01)]
    for name, values in first.items():
        below, above = (torch.nextafter(values, torch.full_like(values, end)) for end in (-9, 9))
        assert ((below.float() < exact[name]) & (exact[name] < above.float())).all()

    monkeypatch.setattr(stream, "PIECE", BLOCK)
    bench.merge(*folders, rounding="stochastic", overwrite=True)
    bench.assert_holds(first)
    bench.merge(*folders, rounding="stochastic", seed=1, overwrite=True)
    assert not torch.equal(bench.load()["a"], first["a"])
    bench.merge(*folders, rounding="stochastic", alpha=0, overwrite=True)
    bench.assert_holds(base)


@pytest.mark.parametrize("alpha", [0, 0.25, 1])
@pytest.mark.parametrize("side", ["base", "tuned"])
@pytest.mark.parametrize(("value", "dtype"), [(torch.nan, BF16), (-torch.inf, F16), (torch.inf, F32)])
def test_values_that_are_not_finite_are_named(bench, alpha, side, value, dtype):
    models = {
        name: {"fine": bench.random(9), "w": bench.random(999, dtype=dtype)} for name in ("base", "tuned")
    }
    models[side]["w"][500] = value
    bench.refuses(*models.values(), rf"'w' in \S+/{side}/model.safetensors holds NaN", alpha=alpha)


def test_overflow_is_refused(bench):
    base, tuned = ({"w": torch.tensor([value], dtype=F16)} for value in (0.0, 60000.0))
    bench.refuses(base, tuned, "'w' overflows F16", alpha=[0.5, 2])


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_the_plainest_cpu_gives_the_same_bits(bench, monkeypatch, dtype):
    base = {"w": bench.random(9999), "small": bench.random(999, dtype=F16, std=1e-5)}
    tuned = bench.trained(base, 1e-5, F32)
    folders, options = (bench.save("base", base), bench.save("tuned", tuned)), {"alpha": 0.3, "dtype": dtype}
    bench.merge(*folders, rounding="stochastic", **options)
    dithered = bench.load()

    monkeypatch.setattr(binding, "get_host_cpu_name", lambda: "generic")
    monkeypatch.setattr(binding, "get_host_cpu_features", binding.FeatureMap)
    monkeypatch.setattr(kernels, "_loop", kernels._loop.__wrapped__)
    bench.merge(*folders, overwrite=True, **options)
    bench.assert_holds(bench.formula(base, tuned, 0.3, getattr(torch, dtype)))
    bench.merge(*folders, overwrite=True, rounding="stochastic", **options)
    bench.assert_holds(dithered)


@pytest.mark.parametrize(
    "blocks",
    [
        (np.zeros(32, "f4"), np.zeros(16, "f4")),
        (np.zeros(32, "f4"), np.zeros(32, "f2")),
        (np.zeros(32, "f4"), np.zeros(64, "f4")[::2]),
        (np.zeros(48, "f4"), np.zeros(48, "f4")),
    ],
)
def test_the_compiled_loop_never_runs_past_an_array(blocks):
    with pytest.raises(ValueError, match=r"smaller than requested|contiguous"):
        Kernel(Formula(("F32", "F32"), ((1, 0),), (0.5,), "F32"), 32).blend(blocks, 0)
