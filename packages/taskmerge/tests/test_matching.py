"""Every tensor is matched, explained or refused."""

import pytest
import torch

import taskmerge
from taskmerge.names import match_names

EMBED, HEAD = "model.embed_tokens.weight", "lm_head.weight"
TIED, UNTIED = ({"tie_word_embeddings": flag} for flag in (True, False))


def test_unknown_tensors_are_merged_and_equal_buffers_copied(bench):
    weights = {"new_tower.gadget": bench.random(3), "norm": bench.random(5, dtype=torch.float32)}
    buffers = {"ids": torch.arange(5), "mask": torch.tensor([True]), "table": torch.rand(3).double()}
    tuned = bench.trained(weights)
    report = bench.merge(weights | buffers, tuned | buffers)
    bench.assert_holds(bench.formula(weights, tuned) | buffers)
    assert (set(report.tensors.merged), set(report.tensors.copied)) == (set(weights), set(buffers))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"w": None}, r"'w' is in \S+base but not in \S+tuned"),
        ({"extra": torch.ones(1)}, r"'extra' is in \S+tuned but not in \S+base"),
        ({"w": torch.ones(5, 2)}, r"'w' has shape \[4, 2\] in \S+ but \[5, 2\]"),
        ({"w": torch.ones(4, 2, dtype=torch.int32)}, "'w' is F32 .* but I32"),
        ({"ids": torch.arange(1, 4)}, r"'ids' \(I64\) differs"),
        ({"up.weight": torch.ones(2, dtype=torch.int8)}, r"'up.weight' .* is quantised \(I8\)"),
        ({"w": torch.ones(4, 2).to(torch.float8_e4m3fn)}, r"'w' .* is quantised \(F8_E4M3\)"),
    ],
)
def test_mismatches_name_the_tensor(bench, change, message):
    base = {"w": torch.ones(4, 2), "ids": torch.arange(3)}
    bench.refuses(base, {k: v for k, v in (base | change).items() if v is not None}, message)


def test_weight_zero_excuses_a_part_and_stale_buffers_need_no_excuse(bench):
    shared = {"w": bench.random(4)}
    only_base = {"mtp.w": bench.random(4), "h.0.attn.bias": torch.ones(2)}
    tuned = bench.trained(shared)
    only_tuned = {"value_head.w": torch.ones(1), "layer.rotary_emb.inv_freq": torch.ones(2)}
    report = bench.merge(shared | only_base, tuned | only_tuned, patterns={"mtp.*": 0, "value_head.*": 0})
    bench.assert_holds(bench.formula(shared, tuned) | only_base)
    assert set(report.tensors.left_out) == set(only_tuned)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("visual.blocks.0.w", "model.visual.blocks.0.w"),
        ("model.layers.0.w", "model.language_model.layers.0.w"),
        ("language_model.model.layers.0.w", "model.language_model.layers.0.w"),
        ("vision_tower.vision_model.encoder.w", "model.vision_tower.encoder.w"),
        ("h.0.w", "transformer.h.0.w"),
        ("bert.encoder.LayerNorm.gamma", "encoder.LayerNorm.weight"),
        ("model.layers.0.w", "_orig_mod.model.layers.0.w"),
    ],
)
def test_renames_match_both_ways(old, new):
    assert match_names([old], [new]) == {old: new}
    assert match_names([new], [old]) == {new: old}


def test_towers_with_like_names_are_never_crossed():
    towers = ["vision_model.encoder.w", "text_model.encoder.w"]
    assert match_names([f"model.{name}" for name in towers], towers) == {f"model.{n}": n for n in towers}
    assert match_names(["encoder.w"], towers) == {}
    assert match_names(towers[:1], towers[1:]) == {}


@pytest.mark.parametrize(
    ("base_names", "tuned_names"),
    [([EMBED], [EMBED, HEAD]), ([EMBED, HEAD], [EMBED]), ([EMBED], [HEAD]), ([EMBED, HEAD], [EMBED, HEAD])],
)
def test_a_tied_matrix_stays_tied_however_it_is_stored(bench, base_names, tuned_names):
    before, after = bench.random(30, 8), bench.random(30, 8)
    base = bench.save("base", dict.fromkeys(base_names, before), config=TIED)
    tuned = bench.save("tuned", dict.fromkeys(tuned_names, after), config={"text_config": TIED})
    bench.merge(base, tuned)
    bench.assert_holds(dict.fromkeys(base_names, bench.formula({0: before}, {0: after})[0]))
    assert bench.json("config.json") == TIED
    bench.merge(base, tuned, rounding="stochastic", overwrite=True)
    assert torch.equal(bench.load()[EMBED], bench.load()[base_names[-1]])


def test_a_head_that_diverged_unties_the_output(bench):
    base = {EMBED: bench.random(30, 8)}
    tuned = {EMBED: bench.random(30, 8), HEAD: bench.random(30, 8)}
    config = TIED | {"text_config": TIED}
    report = bench.merge(bench.save("base", base, config=config), bench.save("tuned", tuned, config=config))
    bench.assert_holds(bench.formula(base | {HEAD: base[EMBED]}, tuned))
    assert bench.json("config.json") == UNTIED | {"text_config": UNTIED}
    assert "untied" in report.notes[0]


@pytest.mark.parametrize("config", [UNTIED, None])
def test_an_untied_model_without_its_head_is_refused(bench, config):
    base = {EMBED: bench.random(30, 8), HEAD: bench.random(30, 8)}
    tuned = bench.save("tuned", {EMBED: base[EMBED]}, config=config)
    bench.refuses(bench.save("base", base, config=config), tuned, "'lm_head.weight' is in")


def test_an_inner_models_head_does_not_untie(bench):
    base = {name: bench.random(30, 8) for name in (EMBED, "draft.lm_head.weight", "audio.proj_out.weight")}
    bench.merge(bench.save("base", base, config=TIED), bench.trained(base))
    assert bench.json("config.json") == TIED


def test_an_encoder_and_decoder_share_one_embedding(bench):
    names = ["shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"]
    base, tuned = dict.fromkeys(names, bench.random(9, 4)), dict.fromkeys(names, bench.random(9, 4))
    bench.merge(base, {names[0]: tuned[names[0]]})
    bench.assert_holds(bench.formula(base, tuned))


@pytest.mark.parametrize("shape", [(2, 8, 12), (2, 8, 8)])
def test_transposed_experts_are_refused_even_when_square(bench, shape):
    base = {"mlp.experts.gate_up_proj": bench.random(*shape)}
    tuned = {name: values.mT for name, values in bench.trained(base).items()}
    bench.refuses(base, tuned, "gate_up_proj.*the layouts differ")
    bench.merge(bench.folder / "base", bench.save("same", bench.trained(base)))


def test_fused_and_split_experts_are_refused(bench):
    split = {f"mlp.experts.{n}.down_proj.weight": bench.random(4, 4) for n in range(2)}
    bench.refuses(split, {"mlp.experts.down_proj": bench.random(2, 4, 4)}, "experts are stored differently")


def model_with_tokens(bench, name, tensors, added=(), vocab="abcd"):
    tokenizer = {
        "model": {"vocab": {token: index for index, token in enumerate(vocab)}},
        "added_tokens": [{"id": len(vocab) + n, "content": token} for n, token in enumerate(added)],
    }
    config = {"text_config": {"vocab_size": len(tensors[EMBED])}}
    return bench.save(name, tensors, config=config, files={"tokenizer.json": tokenizer})


@pytest.mark.parametrize(("base_rows", "tuned_rows"), [(4, 5), (4, 8), (8, 8), (8, 5)])
def test_a_new_token_is_refused_or_kept_whole_with_its_tokenizer(bench, base_rows, tuned_rows):
    base, tuned = ({EMBED: bench.random(rows, 3)} for rows in (base_rows, tuned_rows))
    folders = model_with_tokens(bench, "base", base), model_with_tokens(bench, "tuned", tuned, ["<cot>"])
    bench.refuses(*folders, "the vocabulary grew.*'<cot>'.*--keep-new-rows")
    bench.refuses(*folders, "tokenizer does not fit", keep_new_rows=True, files_from="base")

    bench.merge(*folders, keep_new_rows=True)
    shared = min(base_rows, tuned_rows)
    blended = bench.formula({0: base[EMBED][:shared]}, {0: tuned[EMBED][:shared]})[0]
    expected = torch.cat([blended, base[EMBED][shared:], tuned[EMBED][shared:]])
    expected[4] = tuned[EMBED][4]
    bench.assert_holds({EMBED: expected})
    assert bench.json("tokenizer.json")["added_tokens"] == [{"id": 4, "content": "<cot>"}]
    assert bench.json("config.json")["text_config"]["vocab_size"] == len(expected)


@pytest.mark.parametrize(
    ("rows", "tokens", "message"),
    [
        (4, {"vocab": "abdc"}, "token 'd' has id 3 .* but 2"),
        (4, {"vocab": "abcx"}, "id 3 is 'd' .* but 'x'"),
        (3, {"vocab": "abc"}, r"has shape \[4, 3\]"),
        (4, {"added": ["<cot>"]}, "more tokens than the 4 rows"),
    ],
)
def test_vocabularies_that_disagree_are_refused(bench, rows, tokens, message):
    base = model_with_tokens(bench, "base", {EMBED: bench.random(4, 3)})
    tuned = model_with_tokens(bench, "tuned", {EMBED: bench.random(rows, 3)}, **tokens)
    bench.refuses(base, tuned, message, keep_new_rows=True)


def test_a_pretrained_vector_leaves_the_instruct_models_own_rows_alone(bench):
    instruct, pretrained, cpt = ({EMBED: bench.random(rows, 3)} for rows in (5, 4, 4))
    taskmerge.merge(
        model_with_tokens(bench, "instruct", instruct, ["<turn>"]),
        model_with_tokens(bench, "cpt", cpt),
        origin=model_with_tokens(bench, "pretrained", pretrained),
        out=bench.out,
    )
    expected = instruct[EMBED].float()
    expected[:4] += 0.25 * (cpt[EMBED].float() - pretrained[EMBED].float())
    bench.assert_holds({EMBED: expected.bfloat16()})
    assert bench.json("tokenizer.json")["added_tokens"] == [{"id": 4, "content": "<turn>"}]


def test_an_attention_masks_infinity_is_no_sign_of_divergence(bench):
    base = {"w": bench.random(4)}
    tuned, mask = bench.trained(base), {"layers.0.attention.masked_bias": torch.tensor(-1e9).half()}
    bench.merge(base | mask, tuned | mask)
    bench.assert_holds(bench.formula(base, tuned) | mask)
