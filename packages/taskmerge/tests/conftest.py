import json

import pytest
import torch
from safetensors.torch import load_file, save_file

import taskmerge
from runkit import UserError


class Bench:
    """Hand-made checkpoints in a temporary folder, written and read back by torch and safetensors."""

    def __init__(self, folder):
        self.folder = folder
        self.out = folder / "out"
        self.generator = torch.Generator().manual_seed(0)

    def random(self, *shape, dtype=torch.bfloat16, std=0.02):
        return (torch.randn(shape, generator=self.generator) * std).to(dtype)

    def trained(self, tensors, std=0.002, dtype=None):
        return {
            name: (values.float() + self.random(*values.shape, dtype=torch.float32, std=std)).to(
                dtype or values.dtype
            )
            for name, values in tensors.items()
        }

    def save(self, name, tensors, *, shards=1, config=None, files=None):
        folder = self.folder / name
        folder.mkdir()
        names = [f"model-{n + 1:05}-of-{shards:05}.safetensors" for n in range(shards)]
        names = names if shards > 1 else ["model.safetensors"]
        weight_map = {key: names[index % shards] for index, key in enumerate(tensors)}
        for file in names:
            save_file(
                {k: v.contiguous().clone() for k, v in tensors.items() if weight_map[k] == file},
                folder / file,
            )
        files = {"config.json": config or {"model_type": "unheard-of"}} | (files or {})
        if shards > 1:
            files["model.safetensors.index.json"] = {"weight_map": weight_map}
        for file, content in files.items():
            (folder / file).write_text(content if isinstance(content, str) else json.dumps(content))
        return folder

    def load(self, folder=None):
        files = sorted((folder or self.out).glob("*.safetensors"))
        return {name: values for file in files for name, values in load_file(file).items()}

    def json(self, name):
        return json.loads((self.out / name).read_text())

    def merge(self, base, tuned, **options):
        base, tuned = (
            self.save(name, model) if isinstance(model, dict) else model
            for name, model in (("base", base), ("tuned", tuned))
        )
        return taskmerge.merge(base, tuned, **{"out": self.out} | options)

    def refuses(self, base, tuned, message, **options):
        with pytest.raises(UserError, match=message) as caught:
            self.merge(base, tuned, **options)
        assert "\n" not in str(caught.value)
        assert not [path for path in self.folder.iterdir() if "out" in path.name]

    @staticmethod
    def formula(base, tuned, alpha=0.25, dtype=None):
        return {
            name: (values.float() + alpha * (tuned[name].float() - values.float())).to(dtype or values.dtype)
            for name, values in base.items()
        }

    def assert_holds(self, expected, folder=None):
        found = self.load(folder)
        assert found.keys() == expected.keys()
        for name, values in expected.items():
            assert (found[name].dtype, found[name].shape) == (values.dtype, values.shape), name
            bits = (tensor.flatten().view(torch.uint8) for tensor in (found[name], values))
            assert torch.equal(*bits), name


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)
