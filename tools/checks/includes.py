"""Checks which part of the project may include which. docs/architecture.md gives the reasons."""

import re
import sys
from pathlib import Path

INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)[>"]', re.MULTILINE)
C_HEADERS = {"stdint.h", "stddef.h"}
POSIX_HEADERS = {"dlfcn.h", "unistd.h"}
MAY_INCLUDE = {
    "abi": {"abi"},
    "sdk": {"abi", "sdk", "standard"},
    "core": {"abi", "sdk/lib", "core", "standard", "library"},
    "plugins": {"abi", "sdk", "sdk/lib", "common", "standard", "library"},
    "tools": {"abi", "sdk", "sdk/lib", "core", "tools", "standard", "library"},
}


def part_of(header: str) -> str:
    """The part of the project, or the kind of outside code, that an included name belongs to."""
    first = header.split("/")[0]
    if first == "m3d":
        if (Path("sdk/lib") / header).is_file():
            return "support" if header.startswith("m3d/support/") else "sdk/lib"
        return "abi" if header.endswith(".h") else "sdk"
    if header in C_HEADERS:
        return "abi"
    if first in {"abi", "sdk", "core", "common", "plugins", "tools", "tests", ".."} or "/../" in header:
        return f"a path through {first}/" if first in {"abi", "sdk", ".."} or "/../" in header else first
    # Another plugin's folder is reachable through the include path of the common libraries.
    if "/" in header and (Path("plugins") / header).is_file():
        return "plugins"
    return "library" if "." in header and header not in POSIX_HEADERS else "standard"


def violations(path: Path) -> list[str]:
    allowed = MAY_INCLUDE.get(path.parts[0])
    if path.parts[:2] == ("sdk", "examples"):
        allowed = MAY_INCLUDE["sdk"] | {"library"}
    if path.parts[:2] == ("sdk", "lib"):
        allowed = MAY_INCLUDE["sdk"] | {"sdk/lib", "library"}
    text = path.read_text(encoding="utf-8")
    found = []
    for match in INCLUDE.finditer(text):
        part = part_of(match[1])
        own = part == "plugins" and (Path("plugins") / match[1]).parts[:3] == path.parts[:3]
        toolkit = path.name.startswith("cuda") and match[1].startswith("cuda_")
        # The core catches what sdk/lib throws.
        error = path.parts[0] == "core" and match[1] == "m3d/error.hpp"
        if allowed is not None and part not in allowed and not (own or toolkit or error):
            line = text.count("\n", 0, match.start(1)) + 1
            found.append(f"{path}:{line}: {path.parts[0]}/ may not include {match[1]} ({part})")
    return found


if __name__ == "__main__":
    problems = [problem for name in sys.argv[1:] for problem in violations(Path(name))]
    sys.exit("\n".join(problems) or None)
