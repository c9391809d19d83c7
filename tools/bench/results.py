"""What the parts of all.py share: measurements that are kept in a file, verdicts and tables."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


class Unmeasured(Exception):
    """A measurement is not in the file, and may not be taken."""


class Results:
    """Measurements by part and key. Each is saved as soon as it is taken, and is never taken twice."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.parts: dict[str, Any] = json.loads(path.read_text()) if path.exists() else {}
            if not all({"setup", "measured"} <= part.keys() for part in self.parts.values()):
                raise ValueError("a part lacks its setup or its measurements")
        except (ValueError, AttributeError, OSError) as error:
            sys.exit(f"{path} is not a file of results ({error}); name another with --results")

    def save(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        partial = self.path.with_name(self.path.name + ".partial")
        partial.write_text(json.dumps(self.parts, indent=1) + "\n")
        partial.replace(self.path)


@dataclass(frozen=True)
class Part:
    """One part's measurements. With `frozen`, it only gives those that it has."""

    name: str
    results: Results
    frozen: bool

    def once(self, key: str, measure: Callable[[], Any]) -> Any:
        measured = self.results.parts[self.name]["measured"]
        if key not in measured:
            if self.frozen:
                raise Unmeasured(key)
            print(f"{self.name}: {key}", file=sys.stderr, flush=True)
            measured[key] = measure()
            self.results.save()
        return measured[key]

    def rounds(self, key: str, count: int, measure: Callable[[], Any]) -> list[Any]:
        """A round runs every rival once, and is kept only whole, so that resuming keeps them interleaved."""
        return [self.once(f"{key}, round {index + 1}", measure) for index in range(count)]


@dataclass
class Report:
    """A part's Markdown tables, and whether each result is within its regression threshold."""

    title: str
    blocks: list[str] = field(default_factory=list)
    verdicts: list[tuple[bool, str]] = field(default_factory=list)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        lines = [f"| {' | '.join(cells)} |" for cells in [header, *rows]]
        self.blocks.append("\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]))

    def check(self, met: bool, description: str) -> None:
        self.verdicts.append((met, description))
