"""The config, tokenizer, processor, chat template and code that go with the merged weights."""

import copy
import shutil
from collections import Counter
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import runkit
from taskmerge.checkpoint import PICKLES, Checkpoint, read_object, text_sections, write_object
from taskmerge.inputs import Inputs
from taskmerge.names import has_token_rows
from taskmerge.plan import Plan
from taskmerge.recipe import Recipe
from taskmerge.tensors import TORCH_NAMES
from taskmerge.vocabulary import read_tokens

RECORD = "taskmerge.json"
TEMPLATE = "chat_template.jinja"

# Versions spread each part over different files, so a part is taken whole from one model.
_PARTS = {
    "tokenizer": (
        *("tokenizer*", "vocab.*", "merges.txt", "special_tokens_map.json", "added_tokens.json"),
        *("*.model", "*.tiktoken", "tekken.json"),
    ),
    "processor": ("*processor_config.json",),
    "generation config": ("generation_config.json",),
    "chat template": ("chat_template.*", "additional_chat_templates/*"),
}
# These amend a vocabulary, and are no tokenizer without one.
_TOKENIZER_SETTINGS = {"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"}
_NEVER_COPIED = (
    *(f"*{suffix}" for suffix in PICKLES),
    *("*.safetensors", "*.index.json", "*.gguf", "*.onnx*", "*.h5", "*.msgpack", "*.ot", "*.tflite"),
    *("config.json", "adapter_config.json", "params.json", "README.md", RECORD, "train*", "*results.json"),
    ".*",
)
_TOKEN_IDS = ("bos_token_id", "eos_token_id", "pad_token_id")
_CONTEXT = "max_position_embeddings"
_BOOKKEEPING = ("_*", "*dtype", "transformers_version", "use_cache", "*_token_id", "vocab_size", "tie_word*")


@dataclass(frozen=True)
class SideFiles:
    copies: dict[str, Path]
    texts: dict[str, str]
    config: dict[str, Any]
    sources: dict[str, str]
    notes: list[str]

    @property
    def nbytes(self) -> int:
        return sum(path.stat().st_size for path in self.copies.values())

    def write(self, folder: Path) -> None:
        for name, path in self.copies.items():
            (folder / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(path, folder / name)
        for name, text in self.texts.items():
            (folder / name).write_text(text, encoding="utf-8")
        if self.config:
            write_object(folder / "config.json", self.config)


def choose_side_files(recipe: Recipe, inputs: Inputs, plan: Plan, weights: tuple[float, ...]) -> SideFiles:
    base = inputs.base
    donor, is_whole = _donor(recipe, inputs, plan, weights)
    files = {base: _listing(base), donor: _listing(donor)}
    owners = dict.fromkeys(files[base], base)
    for name in files[donor]:
        if name.endswith(".py") and (is_whole or name not in owners):  # code goes with its config
            owners[name] = donor
    notes, texts = [], {}
    for part, globs in _PARTS.items():
        names = [name for name in files[donor] if _matches(name, globs)]
        if set(names) - _TOKENIZER_SETTINGS or (part == "chat template" and _template(donor)):
            owners = {name: owner for name, owner in owners.items() if not _matches(name, globs)}
        owners |= dict.fromkeys(names, donor)
    template_owner = donor if _template(donor) else base
    template = _template(template_owner)
    if isinstance(template, str) and not any(_matches(name, _PARTS["chat template"]) for name in owners):
        texts[TEMPLATE] = template  # it was inside a tokenizer config, which may have been replaced
    for vector in inputs.vectors:
        if _template(vector.tuned) not in (None, _template(vector.origin)):
            verdict = "has" if template == _template(vector.tuned) else "does not have"
            notes.append(f"{vector.tuned.name} has its own chat template, which the output {verdict}")
    config_owner = donor if is_whole and donor.config else base
    config = _config(config_owner, donor, inputs, plan)
    for vector in inputs.vectors:
        if changes := _differences(vector.origin.config, vector.tuned.config, config):
            notes.append(
                f"{vector.tuned.name} changes {', '.join(changes)} in its config; "
                f"the output has the config of {config_owner.name}"
            )
    sources = {name: owner.name for name, owner in owners.items()}
    sources |= dict.fromkeys(texts, template_owner.name)
    if config:
        sources["config.json"] = config_owner.name
    copies = {name: owner.folder / name for name, owner in owners.items()}
    return SideFiles(copies, texts, config, dict(sorted(sources.items())), notes)


def _donor(recipe: Recipe, inputs: Inputs, plan: Plan, weights: tuple[float, ...]) -> tuple[Checkpoint, bool]:
    """The model whose prompts the output expects, and whether its config comes too."""
    if recipe.files_from == "base":
        return inputs.base, False
    candidates = list(zip(inputs.vectors, weights, strict=True))
    if plan.grower:
        candidates = [(vector, weight) for vector, weight in candidates if vector is plan.grower]
    elif recipe.files_from == "auto":
        # A vector from a pretrained model must not bring that model's prompts to an instruct model.
        candidates = [
            (vector, weight)
            for vector, weight in candidates
            if weight > 0 and _prompted_alike(vector.origin, inputs.base)
        ]
    if not candidates:
        return inputs.base, False
    vector, _ = candidates[-1]
    # With a pattern, the tuned model may lack a whole tower that the output has.
    is_copy = weights == (1,) and vector.origin.folder == inputs.base.folder and not vector.settings.patterns
    return vector.tuned, recipe.files_from == "tuned" or is_copy


def _matches(name: str, globs: tuple[str, ...]) -> bool:
    return any(fnmatch(name, glob) for glob in globs)


def _listing(model: Checkpoint) -> list[str]:
    paths = [*model.folder.iterdir(), *model.folder.glob("additional_chat_templates/*")]
    names = (path.relative_to(model.folder).as_posix() for path in paths if path.is_file())
    return [name for name in names if not _matches(name, _NEVER_COPIED)]


def _template(model: Checkpoint) -> object:
    if (model.folder / TEMPLATE).exists():
        with runkit.open_text(model.folder / TEMPLATE) as file:
            return file.read()
    holders = ("chat_template.json", "tokenizer_config.json")
    return next(filter(None, (read_object(model.folder / f).get("chat_template") for f in holders)), None)


def _prompted_alike(origin: Checkpoint, base: Checkpoint) -> bool:
    """A pretrained model may have its instruct model's template, yet lack its tokens or stop at others."""

    def prompting(model: Checkpoint) -> tuple[object, ...]:
        stop = read_object(model.folder / "generation_config.json").get("eos_token_id")
        return _template(model), stop, read_tokens(model.folder).count

    return origin.folder == base.folder or prompting(origin) == prompting(base)


def _differences(origin: dict[str, Any], tuned: dict[str, Any], output: dict[str, Any]) -> list[str]:
    def settings(config: dict[str, Any]) -> dict[str, Any]:
        flat = {key: value for section in text_sections(config) for key, value in section.items()}
        for rope in (flat.get("rope_scaling"), flat.get("rope_parameters")):
            flat |= {"factor": 1} | (rope if isinstance(rope, dict) else {})
        return {key: value for key, value in flat.items() if isinstance(value, int | float | str)}

    before, after = settings(origin), settings(tuned)
    if _CONTEXT in after and settings(output).get(_CONTEXT) == after[_CONTEXT]:
        del after[_CONTEXT]
    return [
        f"{key} from {before[key]} to {value}"
        for key, value in after.items()
        if before.get(key, value) != value and not _matches(key, _BOOKKEEPING)
    ]


def _was_lengthened(section: dict[str, Any], tuned: dict[str, Any]) -> bool:
    """Trained on a longer context with the same positions, which the merged model should accept too."""
    ropes = [
        {key: value for key, value in each.items() if key.startswith("rope_")} for each in (section, tuned)
    ]
    return bool(_CONTEXT in section and tuned.get(_CONTEXT, 0) > section[_CONTEXT] and ropes[0] == ropes[1])


def _config(owner: Checkpoint, donor: Checkpoint, inputs: Inputs, plan: Plan) -> dict[str, Any]:
    config = copy.deepcopy(owner.config)
    if not config:
        return config
    sizes: Counter[str] = Counter()
    for tensor in plan.tensors:
        sizes[tensor.dtype] += tensor.size * (tensor.dtype in TORCH_NAMES)
    # transformers loads a model in the dtype that its config names.
    dtype = TORCH_NAMES.get(sizes.most_common(1)[0][0])
    for section in (config, *(value for value in config.values() if isinstance(value, dict))):
        section |= {key: dtype for key in ("dtype", "torch_dtype") if section.get(key)}

    rows = {  # from each input's number of rows to the output's
        side.tensors[tensor.name].shape[0]: tensor.shape[0]
        for tensor in plan.tensors
        for side in (inputs.base, owner)
        if has_token_rows(tensor.name) and tensor.name in side.tensors and tensor.shape
    }
    for section, donated in zip(text_sections(config), text_sections(donor.config), strict=False):
        section |= {key: value for key, value in donated.items() if key in section and key in _TOKEN_IDS}
        if _was_lengthened(section, donated):
            section[_CONTEXT] = donated[_CONTEXT]
        if section.get("vocab_size") in rows:
            section["vocab_size"] = rows[section["vocab_size"]]
        if inputs.untied or not inputs.base.may_be_tied:
            if owner.may_be_tied:
                section["tie_word_embeddings"] = False
        elif not owner.may_be_tied:
            section["tie_word_embeddings"] = True
    return config
