"""What the chat template of a model in this process is told, and whether it opens the reply's thinking."""

import re
from pathlib import Path
from typing import Any

from runkit import read_json
from vlmcall.messages import Request

_OPEN_THINKING = re.compile(r"(?:[<\[◁]\|?(?:\w+:)?(?:think|thought|reason)\w*\|?[>\]▷])\s*\Z", re.IGNORECASE)


def thinking_variables(thinking: bool | None) -> dict[str, Any]:
    """Qwen and GLM read the first; DeepSeek and Kimi, the second."""
    return {} if thinking is None else {"enable_thinking": thinking, "thinking": thinking}


def template_variables(request: Request, template: object) -> dict[str, Any]:
    """Only those that `template` reads, as a processor takes any other for a setting of its own."""
    wanted = thinking_variables(request.thinking) | request.extra_body.get("chat_template_kwargs", {})
    return {
        name: value for name, value in wanted.items() if re.search(rf"\b{re.escape(name)}\b", str(template))
    }


def opens_thinking(folder: Path, request: Request) -> bool:
    """Whether the prompt for a text `request` ends inside thinking. No weights load for it."""
    template = _template(folder)
    if not re.search("think|thought|reason", template, re.IGNORECASE):
        return False
    from transformers.utils.chat_template_utils import render_jinja_template

    [prompt], _ = render_jinja_template(
        [[{"role": "user", "content": request.text}]],
        chat_template=template,
        add_generation_prompt=True,
        **template_variables(request, template),
    )
    return bool(_OPEN_THINKING.search(prompt))


def _template(folder: Path) -> str:
    if (folder / "chat_template.jinja").is_file():
        return (folder / "chat_template.jinja").read_text(encoding="utf-8")
    files = (folder / name for name in ("chat_template.json", "tokenizer_config.json"))
    found = (read_json(file).get("chat_template") for file in files if file.is_file())
    return next((template for template in found if isinstance(template, str)), "")
