from endurance.growth import has_levelled


def test_a_sawtooth_after_a_climb_has_levelled() -> None:
    assert has_levelled([min(at, 80) * 10 + at % 7 * 50 for at in range(400)])


def test_a_slow_leak_under_a_sawtooth_has_not() -> None:
    assert not has_levelled([800 + at + at % 7 * 50 for at in range(400)])


def test_a_leak_that_begins_late_has_not() -> None:
    assert not has_levelled([800 + max(0, at - 250) * 2 for at in range(400)])
