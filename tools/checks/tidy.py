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
FILES_PER_UNIT = 24
# The start of a line that declares a type, a constant or a function, and its name.
DECLARATION = re.compile(
    r"^(?:struct|class|enum(?: class)?|using(?! namespace)) (\w+)\b(?!::)|^[a-zA-Z][^=(;\n]*[ *&>](\w+)(?: =|[({;])",
    re.MULTILINE,
)
Flags = tuple[str, ...]


def flags_of(command: str) -> Flags:
    """What decides the meaning of the code, with paths relative to the checkout."""
    words = shlex.split(command.replace(f"{ROOT}/", "").replace(f"-I{ROOT} ", "-I. "))
    kept = {word for word in words if word.startswith(("-I", "-D", "-std=")) and "_EXPORTS" not in word}
    kept |= {flag + folder for flag, folder in zip(words, words[1:], strict=False) if flag == "-isystem"}
    return (*sorted(kept), "-iquote", ".", "-fopenmp-simd")


def sources_of(unit: Path) -> list[Path]:
    """The project's C++ files in a unit of the build, which may only include several of them."""
    files = [unit]
    if unit.parent.name == "Unity":
        files = [Path(name) for name in re.findall(r'#include "(.+)"', unit.read_text(encoding="utf-8"))]
    return [file.resolve().relative_to(ROOT) for file in files if file.suffix == ".cpp"]


def names_in(file: Path) -> set[str]:
    """The names that a file declares outside any class or function."""
    return {type_ or other for type_, other in DECLARATION.findall(file.read_text(encoding="utf-8"))}


def deal_out(files: list[Path]) -> list[list[Path]]:
    """Units in which no two folders declare one name. The build compiles a folder's own files together."""
    folders: dict[Path, list[Path]] = defaultdict(list)
    for file in files:
        folders[file.parent].append(file)
    units: list[tuple[list[Path], set[str]]] = []
    for members in folders.values():
        names = set().union(*map(names_in, members))
        fitting = (each for each in units if len(each[0]) < FILES_PER_UNIT and not each[1] & names)
        if (unit := next(fitting, None)) is None:
            units.append(unit := ([], set()))
        unit[0].extend(members)
        unit[1].update(names)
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
        command = [TIDY, "--quiet", "--config-file=.clang-tidy", str(unit), "--", *flags, f"-Wp,-MD,{listing}"]
        result = subprocess.run(command, capture_output=True, text=True)
        read = shlex.split(listing.read_text(encoding="utf-8").replace("\\\n", ""))[1:] if listing.exists() else []
    findings = "" if result.returncode == 0 else result.stdout or result.stderr or f"{TIDY} failed on {files[0]}\n"
    names = [name.removeprefix(f"{ROOT}/") for name in read if not name.startswith(folder)]
    return findings, {name: hash_of(name) for name in names}


def check(flags: Flags, files: list[Path], salt: bytes) -> str:
    """The findings in these files; empty if there are none."""
    entry = CACHE / (hashlib.sha256(salt + repr((flags, list(map(str, files)))).encode()).hexdigest() + ".json")
    known = json.loads(entry.read_text(encoding="utf-8")) if entry.exists() else {"clash": False, "read": {}}
    if not known["clash"]:
        if known["read"] and all(hash_of(name) == value for name, value in known["read"].items()):
            return ""
        findings, read = run_tidy(flags, files)
        clash = len(files) > 1 and "[clang-diagnostic-error]" in findings
        if findings and not clash:
            return findings
        entry.with_suffix(f".{os.getpid()}").write_text(json.dumps({"clash": clash, "read": read}), encoding="utf-8")
        entry.with_suffix(f".{os.getpid()}").replace(entry)
        if not clash:
            return ""
        print(f"clang-tidy takes {files[0]} to {files[-1]} in halves: {findings.splitlines()[0]}", file=sys.stderr)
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
