#!/usr/bin/env python3
"""Writes the table of the tokenizer class that Transformers registers for each `model_type`.

tools/tokenizers/model_types.py > plugins/tokenizer/huggingface/loaders/model_types.inc
"""

import textwrap

import transformers
from transformers.models.auto import tokenization_auto as auto

GENERIC = {"TokenizersBackend", "MistralCommonBackend", "PythonBackend", "PreTrained"}


def entries() -> list[str]:
    result = []
    for model_type, name in sorted(auto.TOKENIZER_MAPPING_NAMES.items()):
        short = (name or "Unknown").removesuffix("Fast").removesuffix("Tokenizer")
        overrules = int(model_type in auto.MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS)
        result.append(f'{{"{model_type}","{"" if short in GENERIC else short}",{overrules}}}')
    return result


if __name__ == "__main__":
    print(f"// Written by tools/tokenizers/model_types.py, from Transformers {transformers.__version__}.")
    print("// clang-format off")
    indent = " " * 4
    body = textwrap.fill(
        ", ".join(entries()), 110, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )
    print(f"\nconstexpr Registration registrations[] = {{\n{body}}};")
    print("\n/// Repositories whose files are taken as they are, as patterns for their folders in the cache.")
    folders = "".join(
        f'{indent}"{name.replace("/", "--")}@*",\n' for name in auto.MODEL_IDS_TO_TOKENIZERS_BACKEND
    )
    print(f"constexpr const char* classless_repositories[] = {{\n{folders}}};")
