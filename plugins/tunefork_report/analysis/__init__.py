"""The statistics behind a report. They give plain numbers, and draw nothing.

Each module stands alone: `uncertainty` for how well a time is known, `influence` for which parameters matter, `causes`
for why configs failed, and `spending` for where the run's time went.
"""
