"""Runs clang-tidy on every source file of the build, and remembers clean results by content.

Most of clang-tidy's time goes on parsing headers, so files with the same flags are checked as one translation
unit, in one pass. That pass also lists the files that it read, and their hashes are the cache's key.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path.cwd()
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "m3d-dev" / "tidy"
# From version 22 on, the checks pass over the system's headers, which were three quarters of their work.
TIDY = "clang-tidy-22"
# More files to a unit shorten a first run, and lengthen the one after a small edit.
FILES_PER_UNIT = 32
# The start of a line that declares a type, a constant or a function, and its name.
DECLARATION = re.compile(
    r"^(?:struct|class|enum(?: class)?|using(?! namespace)) (\w+)\b(?!::)"
    r"|^(?:extern \"C\" )?[a-zA-Z][^=(;\n]*[ *&>](\w+|operator\W+)(?: =|[({;])",
    re.MULTILINE,
)
Flags = tuple[str, ...]


@cache
def compiler_headers() -> str:
    """The build's compiler has the headers of OpenMP and of the sanitizers, which clang-tidy lacks."""
    return subprocess.check_output(["c++", "-print-file-name=include"], text=True).strip()


def flags_of(command: str) -> Flags:
    """What decides the meaning of the code, with paths relative to the checkout."""
    words = shlex.split(command.replace(f"{ROOT}/", "").replace(f"-I{ROOT} ", "-I. "))
    prefixes = ("-I", "-idirafter", "-D", "-std=")
    kept = {word for word in words if word.startswith(prefixes) and "_EXPORTS" not in word}
    kept |= {flag + folder for flag, folder in zip(words, words[1:], strict=False) if flag == "-isystem"}
    return (*sorted(kept), "-iquote", ".", "-fopenmp-simd", "-idirafter", compiler_headers())


def sources_of(unit: Path) -> list[Path]:
    """The project's C++ files in a unit of the build, which may only include several of them."""
    files = [unit]
    if unit.parent.name == "Unity":
        files = [Path(name) for name in re.findall(r'#include "(.+)"', unit.read_text(encoding="utf-8"))]
    return [file.resolve().relative_to(ROOT) for file in files if file.suffix == ".cpp"]


@cache
def names_in(file: Path) -> dict[str, Path]:
    """What a file and the tests' headers in it declare outside any class, each with its file's stem."""
    text = file.read_text(encoding="utf-8")
    names = {type_ or other: file.with_suffix("") for type_, other in DECLARATION.findall(text)}
    for header in re.findall(r'^#include "(tests/.+)"', text, re.MULTILINE):
        names |= names_in(Path(header))
    return names


def deal_out(files: list[Path]) -> list[list[Path]]:
    """Units in which no two files declare one name."""
    units: list[tuple[list[Path], dict[str, Path]]] = []
    for file in files:
        names = names_in(file)
        for members, taken in units:
            if len(members) < FILES_PER_UNIT and all(taken.get(name, at) == at for name, at in names.items()):
                members.append(file)
                taken.update(names)
                break
        else:
            units.append(([file], dict(names)))
    return [members for members, _ in units]


def all_units() -> list[tuple[Flags, list[Path]]]:
    """Every file once, with its flags. The largest units are first, so that the cores end together."""
    flags: dict[Path, Flags] = {}
    for entry in json.loads(Path("build/compile_commands.json").read_text(encoding="utf-8")):
        for file in sources_of(Path(entry["file"])):
            flags.setdefault(file, flags_of(entry["command"]))
    groups: dict[Flags, list[Path]] = defaultdict(list)
    for file in sorted(flags):
        groups[flags[file]].append(file)
    work = [(each, unit) for each, files in groups.items() for unit in deal_out(files)]
    return sorted(work, key=lambda unit: -len(unit[1]))


@cache
def hash_of(file: str) -> str:
    return hashlib.sha256(Path(file).read_bytes()).hexdigest() if os.path.isfile(file) else "absent"


def run_tidy(flags: Flags, files: list[Path]) -> tuple[str, dict[str, str]]:
    """The findings, and the hash of each file that was read."""
    with tempfile.TemporaryDirectory() as folder:
        unit, listing = files[0], Path(folder, "unit.d")
        if len(files) > 1:
            unit = Path(folder, "unit.cpp")
            unit.write_text("".join(f'#include "{file}"  // NOLINT\n' for file in files), encoding="utf-8")
        command = [TIDY, "--quiet", "--config-file=.clang-tidy", str(unit), "--", *flags]
        result = subprocess.run([*command, f"-Wp,-MD,{listing}"], capture_output=True, text=True)
        rule = listing.read_text(encoding="utf-8") if listing.exists() else ""
    read = shlex.split(rule.replace("\\\n", ""))[1:]
    names = [name.removeprefix(f"{ROOT}/") for name in read if not name.startswith(folder)]
    printed = result.stdout or result.stderr or f"{TIDY} failed on {files[0]}\n"
    findings = printed if result.returncode != 0 else ""
    return findings, {name: hash_of(name) for name in names}


def check(flags: Flags, files: list[Path], salt: bytes) -> str:
    """The findings in these files; empty if there are none."""
    clean = CACHE / hashlib.sha256(salt + repr((flags, list(map(str, files)))).encode()).hexdigest()
    clashing = clean.with_suffix(".clash")
    if not clashing.exists():
        known: dict[str, str] = json.loads(clean.read_text(encoding="utf-8")) if clean.exists() else {}
        if known and all(hash_of(name) == value for name, value in known.items()):
            return ""
        findings, read = run_tidy(flags, files)
        if not findings:
            unfinished = clean.with_suffix(f".{os.getpid()}")
            unfinished.write_text(json.dumps(read), encoding="utf-8")
            unfinished.replace(clean)
        if len(files) == 1 or "[clang-diagnostic-error]" not in findings:
            return findings
        clashing.touch()
        first = findings.splitlines()[0]
        print(f"clang-tidy takes {files[0]} to {files[-1]} in halves: {first}", file=sys.stderr)
    half = len(files) // 2
    return check(flags, files[:half], salt) + check(flags, files[half:], salt)


def main() -> int:
    work = all_units()
    CACHE.mkdir(parents=True, exist_ok=True)
    salt = subprocess.check_output([TIDY, "--version"]) + Path(".clang-tidy").read_bytes()
    failed = False
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for findings in pool.map(lambda unit: check(unit[0], unit[1], salt), work):
            print(findings, end="", flush=True)
            failed |= bool(findings)
    print(f"clang-tidy checked {sum(len(files) for _, files in work)} files", file=sys.stderr)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
