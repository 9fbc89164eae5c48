"""Extracts code blocks from the manual, for tests that follow it."""

import re

from harness.environment import PROJECT


def blocks(page: str, language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```", (PROJECT / page).read_text(), re.MULTILINE | re.DOTALL)


def with_values(properties: str, values: dict[str, str]) -> str:
    """Each key must be there already."""
    for key, value in values.items():
        properties, count = re.subn(rf"^{re.escape(key)}=.*", f"{key}={value}", properties, flags=re.MULTILINE)
        assert count == 1, key
    return properties
