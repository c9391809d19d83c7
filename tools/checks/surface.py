"""Lists what a release promises, so that a later one can be compared with it."""

import json
import re
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Facts = dict[str, Any]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def declarations(unit: Path, include: Path) -> tuple[Facts, list[str]]:
    """The type of each member and typedef, and the C expressions whose values may not change."""
    tree = json.loads(output_of("clang", "-fsyntax-only", "-Xclang", "-ast-dump=json", "-I", include, unit))
    types: Facts = {}
    expressions = []
    for declared in tree["inner"]:
        name, inner = declared.get("name", ""), declared.get("inner", [])
        if declared["kind"] == "EnumDecl":
            expressions += [each["name"] for each in inner if each["kind"] == "EnumConstantDecl"]
        elif declared["kind"] == "TypedefDecl" and name.startswith("m3d_"):
            types[name] = declared["type"]["qualType"]
        elif declared.get("completeDefinition") and name.startswith("m3d_"):
            members = {
                each["name"]: each["type"]["qualType"] for each in inner if each["kind"] == "FieldDecl"
            }
            types |= {f"{name}.{member}": kind for member, kind in members.items()}
            expressions += [f"offsetof(struct {name}, {member})" for member in members]
            if next(iter(members)) != "size":  # Only a struct that starts with its size may grow.
                expressions.append(f"sizeof(struct {name})")
    return types, expressions


def abi_of(include: Path) -> Facts:
    """The files, types, sizes, offsets, constants and macros of the C headers in `include`/m3d."""
    headers = sorted(f"m3d/{header.name}" for header in include.glob("m3d/*.h"))
    includes = "".join(f"#include <{header}>\n" for header in headers)
    with tempfile.TemporaryDirectory() as folder:
        unit, program = Path(folder) / "all.c", Path(folder) / "all"
        unit.write_text(includes, encoding="utf-8")
        facts, expressions = declarations(unit, include)
        for line in output_of("cc", "-E", "-dM", "-I", include, unit).splitlines():
            name, _, text = line.removeprefix("#define ").partition(" ")
            if name.startswith("M3D_") and name != "M3D_ABI_VERSION":
                facts[name] = text
        prints = "".join(f'printf("%lld\\n", (long long){each});\n' for each in expressions)
        unit.write_text(f"{includes}#include <stdio.h>\nint main(void) {{\n{prints}}}\n", encoding="utf-8")
        output_of("cc", "-std=c11", "-I", include, unit, "-o", program)
        facts |= dict(zip(expressions, map(int, output_of(program).split()), strict=True))
    return facts | dict.fromkeys(headers, "a header")


def facts_of(path: str, option: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """That an option or component exists, what it accepts, its default, and so for its own options."""
    yield path, option.get("type", "component")
    for key in ("default", "default_from", "list", "length", "positional", "kind", "slot"):
        if key in option:
            yield f"{path} {key}", option[key]
    for key, fact in option.get("provides", {}).items():
        if key != "priority":  # A checkpoint's config repeats the others, and must agree.
            yield f"{path} provides {key}", fact
    for choice in option.get("choices", []) + option.get("flags", []):
        yield f"{path} takes {choice}", True
    if option.get("type") == "string" and "choices" not in option:
        yield f"{path} takes any", True
    if option.get("type") in ("integer", "number"):
        yield f"{path} from", option.get("min", option.get("above", -sys.float_info.max))
        yield f"{path} to", option.get("max", option.get("below", sys.float_info.max))
    inner = option.get("options", {})
    if inner or "type" not in option:
        yield f"{path} requires", sorted(name for name in inner if inner[name].get("required"))
    for name, each in inner.items():
        yield from facts_of(f"{path}.{name}", each)


def options_of(root: Path) -> Facts:
    """The sections of train.toml, and every built-in component and command, with their options."""
    facts: Facts = {}
    # Releases differ in where they keep these files.
    for file in [*root.glob("core/*/*.toml"), *root.glob("tools/*/*.toml"), *root.glob("plugins/*.toml")]:
        for name, table in tomllib.loads(file.read_text(encoding="utf-8")).items():
            if file.name == "train.schema.toml" or "examples" in table:
                facts.update(facts_of(f"command.{name}" if "examples" in table else f"[{name}]", table))
    for manifest in root.glob("plugins/**/plugin.toml"):
        for kind, components in tomllib.loads(manifest.read_text(encoding="utf-8")).items():
            for name, component in components.items() if isinstance(components, dict) else ():
                facts.update(facts_of(f"{kind}.{name}", component))
    return facts


def holds(name: str, released: Any, current: Any) -> bool:
    """Whether a fact is the same, or has changed only so as to accept more."""
    if name.endswith(" from"):
        return bool(current <= released)
    if name.endswith(" to"):
        return bool(current >= released)
    return set(current) <= set(released) if name.endswith(" requires") else bool(current == released)


def breaks(released: Facts, current: Facts) -> list[str]:
    """What was promised and no longer holds. Additions break nothing."""
    choices = [name for name in released if " takes " in name]
    current = {
        name: True for name in choices if f"{name.partition(' takes ')[0]} takes any" in current
    } | current
    return [
        f"{name} was {value!r}, and is {repr(current[name]) if name in current else 'gone'}"
        for name, value in released.items()
        if name not in current or not holds(name, value, current[name])
    ]


def unannounced(found: list[str], changelog: str) -> list[str]:
    """The breaks whose option no section "Upgrading" names, as `section.key` or `component.key`."""
    steps = "".join(re.findall(r"^### Upgrading$(.*?)(?=^#|\Z)", changelog, re.MULTILINE | re.DOTALL))

    def key_of(line: str) -> str:
        path = re.split(r" (?:default|default_from|list|takes|from|to|requires|was) ", line)[0]
        return re.sub(r"[][]", "", path) if path.startswith("[") else path.partition(".")[2]

    return [line for line in found if f"`{key_of(line)}`" not in steps]
