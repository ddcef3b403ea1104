"""Trains and predicts under Lightning, resumes from its checkpoints, and reports the samples that this rank saw."""

import lightning
import torch
from harness import OPTIONS, numbers, open_set, report


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 1)
        self.seen = {}

    def training_step(self, batch, _):
        self.seen.setdefault(self.current_epoch, []).extend(numbers(batch))
        return self.layer(batch[0].float().mean((2, 3))).square().mean()

    def predict_step(self, batch, _):
        self.seen.setdefault("predicted", []).extend(numbers(batch))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-6)


def loader(**options):
    return open_set().pytorch_dataloader(batch_size=4, **options)


model = Model()
checkpoint = lightning.pytorch.callbacks.ModelCheckpoint("saved", "{step}", every_n_train_steps=1, save_top_k=-1)
trainer = lightning.Trainer(
    accelerator="cpu", devices=2, strategy="ddp", max_epochs=3, logger=False, callbacks=[checkpoint]
)
trainer.fit(model, loader(shuffle=True, num_workers=2))
trainer.predict(model, loader(uneven="exact"), return_predictions=False)
results = {"straight": model.seen}
for step in OPTIONS["resume_at"]:
    model = Model()
    resumed = lightning.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", max_epochs=3, logger=False, enable_checkpointing=False
    )
    resumed.fit(model, loader(shuffle=True), ckpt_path=f"saved/step={step}.ckpt")
    results[step] = model.seen
report(results, trainer.global_rank)
