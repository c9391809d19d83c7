"""The GPU kit: checks and times m3d on a card, unattended. docs/gpu-kit.md describes it."""
