"""Each case costs a compile, so the default run takes some and `-m slow` the rest."""

import pytest


def quick(cases, *chosen):
    return [pytest.param(case, marks=[] if case in chosen else pytest.mark.slow) for case in cases]
