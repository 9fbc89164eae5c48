"""Reads and writes .properties files, without escapes or continuation lines."""

from collections.abc import Mapping

Settings = Mapping[str, object]


def parse_properties(text: str) -> dict[str, object]:
    lines = (line.partition("=") for line in text.splitlines() if line.strip() and not line.startswith("#"))
    return {key: value for key, _, value in lines}


def format_properties(settings: Settings) -> str:
    return "".join(f"{key}={value}\n" for key, value in settings.items())
