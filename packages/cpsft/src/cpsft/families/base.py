"""A text-only causal model, and the hooks by which a vision family differs from one."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from cpsft.images import Size, shrunk
from runkit import UserError

Ints = NDArray[np.int64]
Grid = tuple[int, int]
"""Rows and columns of an image's tokens or tiles."""


class Family:
    """A model's config and processor. Holding one costs no weights."""

    decoder = "language_model"
    tower: tuple[str, ...] = ()
    """Attributes of the base model: the language model, and all that turns pixels into its inputs."""

    def __init__(self, folder: Path, config: Any, *, mend_tokenizer: bool = True) -> None:
        self.folder = folder
        self.config = config
        self.text_config = config.get_text_config()
        loader = transformers.AutoProcessor if self.tower else transformers.AutoTokenizer
        self.mends_tokenizer = mend_tokenizer and self.text_config.model_type == "mistral"
        """Mistral's published tokenizer.json splits words wrongly; transformers mends it only if asked."""
        self.processor = loader.from_pretrained(
            folder, **({"fix_mistral_regex": True} if self.mends_tokenizer else {})
        )
        self.tokenizer = getattr(self.processor, "tokenizer", self.processor)
        self.image_token: str = self.processor.image_token if self.tower else ""
        self.image_id: int = self.tokenizer.convert_tokens_to_ids(self.image_token) if self.tower else -1
        self._tokens: dict[Grid, Ints] = {}

    @property
    def auto_class(self) -> Any:
        return transformers.AutoModelForImageTextToText if self.tower else transformers.AutoModelForCausalLM

    @property
    def feature_width(self) -> int:
        return int(self.text_config.hidden_size)

    @property
    def steady_positions(self) -> int | None:
        """Past this many, some rotary embeddings rescale by the longest example, and so by its neighbours."""
        rope, context = self.text_config.rope_parameters, self.text_config.max_position_embeddings
        limits = {"dynamic": context, "longrope": rope.get("original_max_position_embeddings", context)}
        return limits.get(rope.get("rope_type"))

    def decoder_of(self, model: Any) -> Any:
        return getattr(model.model, self.decoder) if self.tower else model.model

    def tower_of(self, model: Any) -> list[torch.nn.Module]:
        return [getattr(model.model, name) for name in self.tower]

    def canvas(self, longest_side: int) -> int:
        """What an image's processing takes from the longest side among its conversation's images."""
        return 0

    def grid(self, size: Size, canvas: int) -> Grid:
        """What the processor will make of an image of this size, worked out without pixels."""
        raise NotImplementedError

    def image_text(self, grid: Grid) -> str:
        """What the processor puts in place of the template's image token."""
        raise NotImplementedError

    def image_options(self, canvas: int) -> dict[str, Any]:
        return {}

    def image_settings(self, sizes: Collection[Size], max_side: int, exact: Size | None) -> dict[str, Any]:
        """Settings under which the image processor, by itself, treats such files as training does."""
        return self.image_options(self.canvas(max(max(exact or shrunk(size, max_side)) for size in sizes)))

    def positions(self, tokens: Ints, grids: list[Grid]) -> Ints:
        """One example's position ids, with a row for each rotary axis."""
        return np.arange(len(tokens))[None]

    def features(self, output: Any) -> Tensor:
        """A row for each image token, from what `get_image_features` returned."""
        return torch.cat([part.reshape(-1, part.shape[-1]) for part in output.pooler_output])

    def decoder_inputs(
        self, embeddings: Tensor, rows: Tensor, features: Tensor, ids: Tensor
    ) -> dict[str, Any]:
        """The language model's arguments, given position ids and the features of the tokens at `rows`."""
        return {"inputs_embeds": embeddings.index_copy(0, rows, features)[None], "position_ids": ids}

    def image_tokens(self, grid: Grid) -> Ints:
        if grid not in self._tokens:
            self._tokens[grid] = np.array(
                self.tokenizer.encode(self.image_text(grid), add_special_tokens=False)
            )
        return self._tokens[grid]

    def pixels(self, image: Image.Image, canvas: int) -> dict[str, Tensor]:
        """The arguments of `get_image_features` for one image."""
        inputs = self.processor(
            images=[image],
            text=self.image_token,
            add_special_tokens=False,
            return_tensors="pt",
            **self.image_options(canvas),
        )
        if not np.array_equal(inputs["input_ids"][0], self.image_tokens(self.grid(image.size, canvas))):
            raise UserError(
                f"the processor in {self.folder} lays out a {image.width} by {image.height} image in a way "
                "that cpsft does not know; use the model's published processor settings"
            )
        return {name: value for name, value in inputs.items() if name.startswith(("pixel_", "image_"))}
