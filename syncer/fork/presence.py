"""The former home of these types, for `pick.merging`."""

from syncer.fork.ancestry import ChangeStatus as ChangeStatus
from syncer.fork.ancestry import Presence as Presence
