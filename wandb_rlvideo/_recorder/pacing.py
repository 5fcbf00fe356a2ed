"""A schedule that minds its cost: the default one is stretched, and a given one is reported."""

from __future__ import annotations

import time

from .._messages import duration, percentage, say_once
from .._wandb.cost import Cost
from .schedule import Schedule

_DEFAULT_SHARE = 0.045  # 5% is promised, and some of the cost can't be timed
_NOTABLE_SHARE = 0.1
_NOTABLE_SECONDS = 2.0  # a renderer's start-up alone can take one

_ADVICE = (
    "To make it cheaper, pass frame_stride=4 or max_frames=. For a Gymnasium env, replay=True "
    "renders in another process, and draft=True then makes MuJoCo's pictures cheaper too."
)


class PacedSchedule(Schedule):
    def charge(self, cost: Cost, seconds: float, *, is_chosen: bool = False) -> None:
        """`is_chosen`: whether the user asked for this filming, other than by a schedule."""
        cost.add(seconds)
        if is_chosen or not self.is_default:
            cost.latest_chosen[self] = cost.latest_chosen.get(self, 0.0) + seconds
            return
        # One debt for the whole run, so that several recorders stay within the share together.
        cost.affordable_at = max(cost.affordable_at, self._due_time) + seconds / _DEFAULT_SHARE
        if self.postpone(cost.affordable_at, time.monotonic()):
            say_once(
                "stretched schedule",
                f"filming is slow here: it has taken {duration(cost.seconds)} so far. To keep it "
                "under 5% of training's time, scheduled clips will come less often than every "
                f"five minutes. {_ADVICE} A schedule of your own, such as every_seconds=, is "
                "always obeyed.",
            )

    def review(self, cost: Cost) -> None:
        """Call as a clip starts. Before that, the latest one has not had its share of the time."""
        if self not in cost.latest_chosen:
            return
        cost.earlier_chosen += cost.latest_chosen.pop(self)
        share = cost.earlier_chosen / cost.elapsed
        if share > _NOTABLE_SHARE and cost.earlier_chosen >= _NOTABLE_SECONDS:
            say_once(
                "costly schedule",
                f"filming the episodes that you asked for has taken {percentage(share)} of "
                f"training's time so far. {_ADVICE}",
            )
