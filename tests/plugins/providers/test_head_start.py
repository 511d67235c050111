from tunefork_providers.head_start import HeadStart, second_pause_us


def after(*batches):
    """Each batch is one sample's host time and span."""
    head_start = HeadStart()
    for host_us, span_us in batches:
        head_start.learn(3 * host_us, [span_us] * 3)
    return head_start


def test_a_host_that_outruns_the_device_needs_a_lead_of_one_sample():
    assert after(*[(32, 30)] * 8).pause_us(9, between_us=20) == 40


def test_a_slow_launcher_gets_its_shortfall_for_each_further_sample_also_among_quick_ones():
    assert after(*[(80, 10), (20, 10)] * 2).pause_us(9, between_us=20) == 100 + 8 * 70


def test_one_hiccup_is_not_taken_for_a_slow_launcher_and_no_pause_is_endless():
    assert after((5000, 30), *[(32, 30)] * 7).pause_us(9, between_us=20) == 40
    assert after(*[(1e6, 30)] * 2).pause_us(9, between_us=20) == second_pause_us(1e7, [30] * 9) == 20_000


def test_a_late_batch_is_timed_again_only_if_the_hosts_time_could_show():
    assert second_pause_us(300, [30] * 3) == 600
    assert second_pause_us(300, [30_000] * 3) is None
