"""Extracts code blocks from the manual, for tests that follow it."""

import re

from harness.environment import PROJECT


def blocks(page: str, language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```", (PROJECT / page).read_text(), re.MULTILINE | re.DOTALL)


def sections(page: str) -> dict[str, str]:
    """The text under each heading, up to the next heading of any level below the page's title."""
    parts = re.split(r"^##+ (.*)\n", (PROJECT / page).read_text(), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def with_values(properties: str, values: dict[str, str]) -> str:
    """Each key must be there already."""
    for key, value in values.items():
        properties, count = re.subn(rf"^{re.escape(key)}=.*", f"{key}={value}", properties, flags=re.MULTILINE)
        assert count == 1, key
    return properties
