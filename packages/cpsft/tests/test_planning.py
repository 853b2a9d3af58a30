import json
import subprocess
import sys
from collections import Counter
from unittest import mock

import pytest
import torch
import transformers
from PIL import Image, ImageFile, ImageOps, PngImagePlugin

import cpsft
import tracefmt
from cpsft.images import load_image, read_size
from cpsft.packing import items_of
from cpsft.schedule import learning_rates
from runkit import UserError
from tiny_models import tiny_model
from training_checks import noise_image


def write(folder, page_counts, *, systems=("Read",), name="examples.jsonl", size=(320, 320)):
    pages = [noise_image(folder / "page.jpg", size)] * max(page_counts)
    examples = (
        tracefmt.make_example(
            str(at), system=systems[at % len(systems)], user=[*pages[:count], "?"], answer="!"
        )
        for at, count in enumerate(page_counts)
    )
    tracefmt.write_examples(folder / name, examples)
    return folder / name


def all_items(stage):
    return [item for step in stage.steps for item in items_of(step)]


def test_resolution_falls_only_as_far_as_needed_and_nothing_is_cut(configure, tmp_path):
    file = write(tmp_path, [1, 3, 20])
    config = configure(file=file, pack_tokens=300, max_side=320, min_side=128, max_drop_share=0.5)
    with mock.patch.object(ImageFile.ImageFile, "load", side_effect=AssertionError("decoded an image")):
        plan = cpsft.plan(config)
    # 102 tokens a page at 320 px, 83 at 292 px and 66 at 264 px, beside 37 of text.
    assert sorted((item.side, item.tokens) for item in all_items(plan.stages[0])) == [(292, 286), (320, 139)]
    assert plan.report()["stages"][0]["lowered"] == {"292": 1}
    assert cpsft.train(config).dropped == {"too long": ["2"]}


def test_images_can_be_resized_to_one_exact_size(configure, tmp_path):
    config = configure("qwen2_5_vl", file=write(tmp_path, [1], size=(100, 40)), image_size=(336, 336))
    assert all_items(cpsft.plan(config).stages[0])[0].tokens == 37 + 2 + 144
    assert cpsft.train(config).steps == 1


def test_a_group_has_one_system_prompt_and_a_capped_size(configure, tmp_path):
    file = write(tmp_path, [2] * 8, systems=("Read", "Read on"))
    (step,) = cpsft.plan(configure(file=file, max_group=3)).stages[0].steps
    assert sorted(map(len, step[0])) == [1, 1, 3, 3]
    assert all(len({item.line.number % 2 for item in group}) == 1 for group in step[0])


def test_long_examples_wait_for_the_second_stage_and_short_ones_fill_its_gaps(configure, tmp_path):
    stages = [cpsft.Stage(max_pages=2, pack_tokens=300), cpsft.Stage(max_pages=6, pack_tokens=750)]
    plan = cpsft.plan(configure(file=write(tmp_path, [1, 1, 1, 5, 7]), stages=stages, max_group=1))
    assert [sorted(item.tokens for item in all_items(stage)) for stage in plan.stages] == [
        [139, 139],
        [139, 547],
    ]
    assert plan.dropped == {"too many pages": ["4"]}


def test_no_gap_is_filled_at_the_cost_of_a_group(configure, tmp_path):
    stages = [cpsft.Stage(max_pages=2, pack_tokens=300), cpsft.Stage(max_pages=6, pack_tokens=750)]
    plan = cpsft.plan(configure(file=write(tmp_path, [1, 1, 1, 5]), stages=stages))
    assert [len(all_items(stage)) for stage in plan.stages] == [3, 1]


def test_a_groups_side_is_the_largest_at_which_all_its_questions_fit(configure, tmp_path):
    def groups(pack_tokens):
        config = configure(file=write(tmp_path, [2] * 6), pack_tokens=pack_tokens, max_side=320, min_side=264)
        steps = cpsft.plan(config).stages[0].steps
        return [(len(group), group[0].side) for step in steps for pack in step for group in pack]

    # The prefix has 223 tokens at 320 px, 185 at 292 px and 151 at 264 px, and each question adds 18.
    assert groups(331) == [(6, 320)]
    assert groups(330) == [(6, 292)]
    assert groups(259) == [(6, 264)]
    assert groups(258) == [(3, 292), (3, 292)]
    assert groups(169) == [(1, 264)] * 6


def test_idefics3_has_one_canvas_for_the_run_unless_a_group_is_lowered(configure):
    def canvases(**settings):
        plan = cpsft.plan(configure("idefics3", max_side=200, min_side=64, max_drop_share=1, **settings))
        assert plan.image_sizes == {(90, 130), (128, 64), (60, 60)}
        return {item.line.number: item.canvas for item in all_items(plan.stages[0]) if item.prefix}

    # Tiles have 64 px. By itself, the fourth example would get 128.
    assert canvases() == {1: 192, 2: 192, 3: 192, 4: 192}
    assert canvases(pack_tokens=330) == {1: 128, 2: 128, 3: 128, 4: 192}


def test_a_mix_is_drawn_by_weight(configure, tmp_path):
    main, first, second = (write(tmp_path, [0] * 20, name=name) for name in ("main", "first", "second"))

    def plan(size):
        sources = [cpsft.Source(path=first, weight=30), cpsft.Source(path=second, weight=10)]
        return cpsft.plan(configure(file=main, mixes=[cpsft.Mix(name="m", examples=size, sources=sources)]))

    drawn = Counter(line.path.name for line in {item.line for item in all_items(plan(16).stages[0])})
    assert drawn == {"main": 20, "first": 12, "second": 4}
    with pytest.raises(UserError, match="needs 30 examples from"):
        plan(40)
    absent = cpsft.Mix(name="m", examples=1, sources=[cpsft.Source(path=tmp_path / "absent")])
    with pytest.raises(UserError, match="absent does not exist"):
        cpsft.check_model(configure().model, cpsft.Training(mixes=[absent]))


def test_worker_processes_give_the_same_plan(configure, tmp_path, monkeypatch):
    config = configure(file=write(tmp_path, [0, 1, 2, 3] * 5))
    alone = cpsft.plan(config)
    monkeypatch.setattr("cpsft.measure._CHUNK", 2)
    assert cpsft.plan(config) == alone


def test_plain_chat_rows_with_a_byte_order_mark_and_blank_lines(configure, tmp_path):
    row = json.dumps(
        {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yo"}]}
    )
    (file := tmp_path / "chat.jsonl").write_text(f"\n{row}\n\n{row}", "utf-8-sig", newline="\r\n")
    assert [item.labels for item in all_items(cpsft.plan(configure("text", file=file)).stages[0])] == [3, 3]


def test_bad_images_are_named(configure, tmp_path):
    config = configure(file=write(tmp_path, [0, 1]))
    with pytest.raises(UserError, match=r"line 2: it has images, but .* reads only text"):
        cpsft.plan(configure("text", file=config.data))
    (tmp_path / "page.jpg").write_text("not an image")
    assert cpsft.plan(config).dropped == {"unreadable image": ["1"]}
    (tmp_path / "page.jpg").unlink()
    with pytest.raises(UserError, match=r"line 2: image .*page.jpg does not exist"):
        cpsft.plan(config)


def test_a_replaced_image_makes_a_different_run(configure, tmp_path):
    config = configure(file=write(tmp_path, [1]))
    before = cpsft.plan(config).stages[0].fingerprint
    assert cpsft.plan(config).stages[0].fingerprint == before
    noise_image(tmp_path / "page.jpg", (320, 320), seed=1)
    assert cpsft.plan(config).stages[0].fingerprint != before


def test_dynamic_rotary_positions_are_accepted_only_while_they_stay_fixed(configure, tmp_path):
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e6}
    model = {"model": str(tiny_model("internvl", tmp_path, text={"rope_parameters": rope}))}
    assert cpsft.plan(configure().model_copy(update=model)).stages[0].pack_tokens == 32768
    with pytest.raises(UserError, match="rescales its rotary positions past 32768"):
        cpsft.plan(configure(pack_tokens=40000).model_copy(update=model))


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff"])
def test_the_planned_size_is_that_of_the_picture_however_its_turn_is_stored(tmp_path, suffix):
    xmp, text = b'<x tiff:Orientation="6"/>', PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", xmp.decode())
    options = {"jpg": {"xmp": xmp}, "png": {"pnginfo": text}, "tiff": {"tiffinfo": {274: 6, 700: xmp}}}
    Image.new("RGB", (40, 20)).save(path := tmp_path / f"photo.{suffix}", **options[suffix])
    with mock.patch.object(ImageFile.ImageFile, "load", side_effect=AssertionError("decoded an image")):
        size = read_size(str(path))
    assert size == tracefmt.load_picture(path, 100).size == (20, 40)


def test_a_png_that_gives_its_turn_last_is_not_squashed(tmp_path):
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", '<x tiff:Orientation="6"/>')
    Image.new("RGB", (40, 20)).save(path := tmp_path / "photo.png", pnginfo=text)
    content = path.read_bytes()
    tag, pixels, end = (content.index(name) - 4 for name in (b"iTXt", b"IDAT", b"IEND"))
    path.write_bytes(content[:tag] + content[pixels:end] + content[tag:pixels] + content[end:])
    left, top, right, bottom = ImageOps.invert(load_image(str(path), read_size(str(path)))).getbbox()
    assert bottom - top == 2 * (right - left)


def test_a_16_bit_scan_keeps_its_greys(tmp_path):
    Image.new("I;16", (4, 4), 100 * 257).save(path := str(tmp_path / "scan.png"))
    assert load_image(path, (4, 4)).getpixel((0, 0)) == (100, 100, 100)


def test_photos_are_upright_and_clear_backgrounds_white(tmp_path):
    photo, exif = Image.new("RGB", (40, 20)), Image.Exif()
    photo.paste("white", (0, 0, 20, 20))
    exif[0x0112] = 6
    photo.save(path := str(tmp_path / "photo.jpg"), exif=exif)
    assert read_size(path) == (20, 40)
    assert load_image(path, (20, 40)).getpixel((18, 2))[0] > 200
    Image.new("RGBA", (4, 4)).save(path := str(tmp_path / "diagram.png"))
    assert load_image(path, (4, 4)).getpixel((0, 0)) == (255, 255, 255)


def test_wsd_goes_by_examples_not_steps():
    rates = learning_rates([2, 3, 5, 80, 5, 4, 1], cpsft.Training(learning_rate=1))
    assert rates == pytest.approx([0.2, 0.5, 1, 1, 1, 0.5, 0.1])


@pytest.mark.parametrize("schedule", ["linear", "cosine"])
def test_after_warm_up_the_rate_is_that_of_transformers(schedule):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    theirs = transformers.get_scheduler(schedule, optimizer, 5, 100).lr_lambdas[0]
    ours = learning_rates([256] * 100, cpsft.Training(learning_rate=1, schedule=schedule, warmup=0.05))
    assert ours == pytest.approx([0.2, 0.4, 0.6, 0.8, 1, *map(theirs, range(5, 100))])


def test_settings_and_help_do_not_import_torch():
    code = "import sys, cpsft.cli; cpsft.Training(); cpsft.Grpo(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_one_unusable_row_is_dropped_and_named(configure, data, tmp_path):
    good = data("text").read_text()
    (tmp_path / "rows.jsonl").write_text(f'{good * 2}{{"messages": []}}\n')
    planned = cpsft.plan(configure("text", file=tmp_path / "rows.jsonl"))
    planned.check_drops(0.1)
    assert (planned.examples, planned.dropped) == (12, {"unusable row": ["13"]})
