"""Real torchrun jobs on the loopback interface, and the checkpoints of torch and Lightning."""

import collections
import contextlib
import json
import os
import signal
import subprocess
import sys
import time

import distributed_ranks
import pytest
import torch
import torch.distributed.checkpoint as dcp
from growing import Growing
from jobs import flat, ids, table

import stoker as sk
from stoker._follow import pins

PATIENCE_SECONDS = 180


@contextlib.contextmanager
def torchrun(ranks, folder, *arguments, script=distributed_ranks):
    folder.mkdir()
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += ["--local-addr=127.0.0.1", "--rdzv-backend=c10d", "--rdzv-conf=store_type=file"]
    command += [f"--rdzv-endpoint={folder}/rendezvous", script.__file__, folder, *arguments]
    loopback = {"GLOO_SOCKET_IFNAME": "lo", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    with subprocess.Popen(list(map(str, command)), env={**os.environ, **loopback}) as job:
        try:
            yield job
        finally:
            job.terminate()  # It passes that on to its ranks.


def noted(folder, ranks):
    """Each step's samples, rank after rank."""
    notes = [(folder / f"rank{rank}.jsonl").read_text().splitlines() for rank in range(ranks)]
    return [[sample for batch in step for sample in json.loads(batch)] for step in zip(*notes, strict=True)]


def test_three_ranks_are_killed_and_two_go_on(numbered, tmp_path):
    manifest = tmp_path / "train.csv"
    manifest.write_text("path,label\n" + "".join(f"{numbered[n % 12]},{n % 3}\n" for n in range(41)))
    options = [manifest, tmp_path / "run.pt", "--epochs=2", "--save-every=2"]

    with torchrun(3, tmp_path / "first", "example", 5, *options, "--batch-size=2") as job:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while len(stalled := list((tmp_path / "first").glob("*.stalled"))) < 3:
            assert job.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.1)
        job.kill()
        for rank in stalled:
            os.kill(int(rank.stem), signal.SIGKILL)
    with torchrun(2, tmp_path / "second", "example", -1, *options, "--batch-size=4") as job:
        assert job.wait(PATIENCE_SECONDS) == 0

    first, second = noted(tmp_path / "first", 3), noted(tmp_path / "second", 2)
    assert (len(first), len(second)) == (6, 3 + 6)
    kept = [sample for step in first[:4] + second for sample in step]  # The last save was after four steps.
    assert sum(duplicate for *_, duplicate in kept) == 2

    ops = [sk.RandomResizedCrop(32), sk.Flip()]
    video = sk.Video("path", sk.Clip(4, stride=4), ops, layout="CTHW", dtype="float32")
    alone = sk.Loader(sk.open(manifest), {"video": video}, shuffle=True, framework="torch")
    expected = [distributed_ranks.samples_of(epoch, batch)[0] for epoch in range(2) for batch in alone]
    assert sorted(row for _, row, _, _ in expected[:41]) == list(range(41))
    assert [sample for sample in kept if not sample[-1]] == expected


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint_of_two_ranks_loads_into_one(tmp_path):
    folder = tmp_path / "job"
    with torchrun(2, folder, "checkpoint") as job:
        assert job.wait(PATIENCE_SECONDS) == 0
    shared = sk.Loader(table(100), {"id": "id"}, batch_size=5, order=sk.Buckets("kind"))
    own = sk.Loader(table(100), {"id": "id"}, batch_size=3, in_order=False, rank=1, world_size=2)
    dcp.load({"shared": shared, "own1": own}, checkpoint_id=folder / "checkpoint")

    before = [row for rank in range(2) for row in json.loads((folder / f"rank{rank}.json").read_text())]
    assert len(before) > 12
    assert sorted(before + flat(shared)) == list(range(100))
    assert ids(own)[0] == [15, 16, 17]


def steps_while_a_table_grows(growing, ranks, folder, *state):
    """Each step's epoch, rows and state, which all ranks must agree on."""
    with torchrun(ranks, folder, "follow", growing.folder, *state) as job:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while job.poll() is None:
            assert time.monotonic() < deadline
            growing.append(1)
            time.sleep(0.3)
        assert job.returncode == 0
    notes = [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(ranks)]
    steps = list(zip(*notes, strict=True))
    assert all(own["state"] == step[0]["state"] for step in steps for own in step)
    return [step[0] | {"rows": [row for own in step for row in own["rows"]]} for step in steps]


@pytest.mark.parametrize(
    ("format", "resumes"), [("pack", False), pytest.param("delta", True, marks=pytest.mark.slow)]
)
def test_ranks_follow_a_source_while_it_is_written(tmp_path, format, resumes):
    growing = Growing(tmp_path / "table", 20, format)
    first_version = sk.open(growing.folder).version
    steps = steps_while_a_table_grows(growing, 2, tmp_path / "first")
    if resumes:
        saved = [step["epoch"] for step in steps].index(1)
        (tmp_path / "state.json").write_text(json.dumps(steps[saved]["state"]))
        steps[saved + 1 :] = steps_while_a_table_grows(
            growing, 3, tmp_path / "second", tmp_path / "state.json"
        )

    versions = []
    for epoch in range(4):
        own = [step for step in steps if step["epoch"] == epoch]
        (version,) = {int(step["state"]["dataset_version"]) for step in own}
        assert sorted(row for step in own for row in step["rows"]) == list(
            range(20 + version - first_version)
        )
        versions.append(version)
    assert versions == sorted(set(versions))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("machines", ["one", "several"])
def test_a_restart_takes_no_old_pin_in_silence(tmp_path, monkeypatch, machines):
    growing, store = Growing(tmp_path / "table", 4, "pack"), torch.distributed.HashStore()
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "1" if machines == "one" else "0")

    def rows_after(restarts):
        """As in a new process, which finds the store as the last one left it."""
        monkeypatch.setenv("TORCHELASTIC_RESTART_COUNT", str(restarts))
        monkeypatch.setattr(pins, "_loaders_made", collections.Counter())
        return len(sk.Loader(sk.open(growing.folder, follow=True), {"n": "n"}))

    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        assert rows_after(0) == 4
        growing.append(2)
        if machines == "one":
            assert rows_after(1) == 6
        else:
            with pytest.warns(RuntimeWarning, match="store holds the pins of an earlier run"):
                assert rows_after(1) == 4
    finally:
        torch.distributed.destroy_process_group()


def test_a_moved_batch_keeps_its_info():
    data = sk.open({"id": [4, 5], "name": ["a", "b"]})
    (batch,) = sk.Loader(data, {"id": "id", "name": "name"}, batch_size=2, framework="torch")
    moved = batch.to("meta")
    assert (moved["id"].device.type, batch["id"].device.type) == ("meta", "cpu")
    assert (moved["name"], moved.info) == (["a", "b"], batch.info)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("saved_at", ["step=3", "step=5", "step=7", "epoch_end"])
def test_lightning_saves_and_restores_the_loader(tmp_path, saved_at):
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))
            self.seen, self.validated = [], []

        def training_step(self, batch, number):
            self.seen.append((self.current_epoch, batch.info.rows.tolist()))
            return self.weight * batch["id"].sum()

        def validation_step(self, batch, number):
            self.validated += batch["id"].tolist()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def new_loader():
        return sk.Loader(table(18), {"id": "id"}, batch_size=4, shuffle=True, framework="torch")

    def fit(callbacks, checkpoint=None, **options):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(
            accelerator="cpu",
            max_epochs=3,
            callbacks=callbacks,
            default_root_dir=tmp_path,
            **quiet,
            **options,
        )
        model = Model()
        validation = sk.Loader(table(3), {"id": "id"}, framework="torch") if options else None
        trainer.fit(model, new_loader(), validation, ckpt_path=checkpoint)
        return model.validated if options else model.seen

    when = {"every_n_epochs": 1} if saved_at == "epoch_end" else {"every_n_train_steps": 1}
    whole = fit([ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **when)])
    plain = new_loader()
    assert whole == [(epoch, rows) for epoch in range(3) for rows in ids(plain)]
    step = 5 if saved_at == "epoch_end" else int(saved_at.removeprefix("step="))
    assert fit([], tmp_path / f"step={step}.ckpt") == whole[step:]
    assert fit([], val_check_interval=2, num_sanity_val_steps=2) == [0, 1] + [0, 1, 2] * 6


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_lightning_follows_a_table(tmp_path):
    import lightning

    growing = Growing(tmp_path / "table", 4)
    loader = sk.Loader(sk.open(growing.folder, follow=True), {"n": "n"}, batch_size=2, framework="torch")
    seen = [[], [], []]

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))

        def train_dataloader(self):
            loader.set_epoch(self.current_epoch)
            return loader

        def training_step(self, batch, number):
            seen[self.current_epoch] += batch["n"].tolist()
            if number == 0:
                growing.append(3)
            return self.weight * batch["n"].sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    lightning.Trainer(
        accelerator="cpu", max_epochs=3, barebones=True, reload_dataloaders_every_n_epochs=1
    ).fit(Model())
    assert seen == [list(range(rows)) for rows in (4, 7, 10)]
