"""The former home of `reverts`, for `pick.merging`."""

from syncer.patches.survival import reverts as reverts
