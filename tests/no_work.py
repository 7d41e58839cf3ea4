"""Shows that a repeated command reads its finished work back."""

import pytest

from mogr.models import load


def forbid_work_after_loading(monkeypatch):
    """Fail if a model is given any prompt once the checks at load, which do run it, are over."""
    last_check = load._check_letters

    def check_and_forbid(backbone, settings):
        last_check(backbone, settings)
        backbone.batches = lambda *_, **__: pytest.fail("finished work was done again")

    monkeypatch.setattr(load, "_check_letters", check_and_forbid)
