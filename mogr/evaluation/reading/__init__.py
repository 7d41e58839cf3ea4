"""Reads which option a written reply picks: `mentions` finds options, `claims` weighs them, and `choice` decides."""
