"""Spans over all streams, on a scripted driver."""

from unittest import mock

import pytest

from tunefork_providers.cuda.streams import AllStreams


@pytest.mark.parametrize("lead_us", [0, 9000])
def test_the_streams_wait_for_as_long_as_the_host_is_known_to_take(lead_us):
    hardware, cuda = mock.Mock(lead_us=lead_us), mock.Mock(**{"make.return_value": 0.05})
    assert not AllStreams(hardware, cuda, context=1).are_used_by(lambda: int)
    sleeps_us = [call.args[2] for call in cuda.cuLaunchHostFunc.call_args_list]
    assert lead_us < min(sleeps_us) <= max(sleeps_us) <= lead_us + 3000
