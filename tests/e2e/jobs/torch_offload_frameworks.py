"""Unchanged Lightning and Accelerate loops learn the same with offloaded tables."""

import torch
from offload_habits import EXACT, STEPS, Model, batch, same
from psrun.torch import offload
from torch import optim


def frameworks():
    import accelerate
    import lightning

    class Lit(lightning.LightningModule):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def training_step(self, each):
            return self.model(*each)

        def configure_optimizers(self):
            optimizer = EXACT[3](self.parameters())
            return [optimizer], [optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

    def with_lightning(wrap):
        options = dict(accumulate_grad_batches=2, gradient_clip_val=0.3, logger=False, devices=1)
        options.update(enable_progress_bar=False, accelerator="cpu")
        trainer = lightning.Trainer(max_epochs=1, **options)
        trainer.fit(Lit(wrap(Model())), loader)
        trainer.save_checkpoint("lightning.ckpt")
        resumed = Lit(wrap(Model(seed=1)))
        lightning.Trainer(max_epochs=2, **options).fit(resumed, loader, ckpt_path="lightning.ckpt")
        return resumed.state_dict()

    def with_accelerate(wrap):
        accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
        model = wrap(Model())
        model, optimizer = accelerator.prepare(model, EXACT[3](model.parameters()))
        for step, each in enumerate(loader):
            with accelerator.accumulate(model):
                accelerator.backward(model(*each))
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 0.3)
                optimizer.step()
                optimizer.zero_grad()
            if step == 1:
                accelerator.save_state("accelerate", safe_serialization=False)
            if step == 3:
                accelerator.load_state("accelerate")
        return accelerator.get_state_dict(model)

    loader = torch.utils.data.DataLoader([batch(step) for step in range(STEPS)], batch_size=None)
    for loop in (with_lightning, with_accelerate):
        same(loop(offload), loop(lambda model: model))


frameworks()
