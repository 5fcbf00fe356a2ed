"""A video that the script gives to TensorBoard, as SB3's logger does. This needs moviepy 1."""

import numpy as np
import pytest
import torch
import wandb
from torch.utils.tensorboard import SummaryWriter

from support.painted import filmed_by_hand, made
from support.runs import finish
from wandb_rlvideo import monitor


@pytest.mark.parametrize("syncs", [False, True])
@pytest.mark.parametrize("record", [False, True])
def test_it_reaches_the_run_once(syncs, record, request):
    monitor(record=record)
    run = wandb.init(sync_tensorboard=syncs)
    request.addfinalizer(wandb.tensorboard.unpatch)
    with SummaryWriter("runs") as writer:
        frames = np.stack(filmed_by_hand(made())).transpose(0, 3, 1, 2)
        writer.add_video("mine", torch.tensor(frames[None]), 5)
    logged = finish(run)
    assert (sum("mine" in row for row in logged.rows), len(logged.clips())) == (syncs, not syncs)
