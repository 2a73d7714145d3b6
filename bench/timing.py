from functools import partial

from detsdk.export.speed import median_milliseconds

race = partial(median_milliseconds, warm_up=3)
