"""Every procedure of the runbook has a test."""

from pathlib import Path

from harness.docs import sections
from runbook.procedure import PAGE, commands_in


def test_every_section_with_a_command_is_followed_by_a_test() -> None:
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    procedures = [heading for heading, text in sections(PAGE).items() if commands_in(text)]
    assert procedures
    assert [heading for heading in procedures if f'"{heading}"' not in tests] == []
