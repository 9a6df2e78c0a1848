from infoprovider.model.history import PERIOD_SECONDS, PERIODS, UseHistory

DAY = PERIODS * PERIOD_SECONDS


def test_a_period_has_the_mean_of_its_readings_each_counted_once_and_a_gap_has_nothing():
    history = UseHistory()
    for moment, busy in [(DAY, 2), (DAY + 30, 6), (DAY + 30, 6), (DAY + 2 * PERIOD_SECONDS, 1)]:
        history = history.with_reading(moment, {"mac": busy}, {"mac": 8})
    assert history.last_day("mac", DAY + 2 * PERIOD_SECONDS)[-4:] == [None, (4, 8), None, (1, 8)]
    assert history.last_day("added-later", DAY)[-1] == (0, 0)


def test_only_a_day_is_kept():
    history = UseHistory()
    for moment in range(DAY, 4 * DAY, 600):
        history = history.with_reading(moment, {"mac": 1}, {"mac": 2})
    assert len(history.periods) == PERIODS
