import functools

import pytest

from cpsft import TrainConfig, Training
from tiny_models import tiny_model
from training_checks import mixed_examples, stock_gradients


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    # Large weights make attention sharp, so that a wrong position or mask shows in the gradients.
    text = {"initializer_range": 0.1}
    return functools.cache(lambda family: tiny_model(family, tmp_path_factory.mktemp(family), text=text))


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    files = {
        images: mixed_examples(tmp_path_factory.mktemp("data"), images=images) for images in (True, False)
    }
    return lambda family: files[family != "text"]


@pytest.fixture(scope="session")
def configure(models, data, tmp_path_factory):
    def configure(family="qwen3_vl", *, file=None, held_out=None, **training):
        return TrainConfig(
            model=str(models(family)),
            data=file or data(family),
            out=tmp_path_factory.mktemp("run"),
            held_out=held_out,
            train=Training(**training),
        )

    return configure


@pytest.fixture(scope="session")
def reference(models, data):
    return functools.cache(lambda family: stock_gradients(models(family), data(family)))
