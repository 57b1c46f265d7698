"""An ordinary Lightning script. Its rows differ by rank, so only a shared model gets 3."""

import lightning
import torch
from torch.utils.data import DataLoader


class Mean(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.value = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch):
        return ((self.value - batch) ** 2).mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.25)


model = Mean()
trainer = lightning.Trainer(
    accelerator="cpu",
    strategy="ddp",
    num_nodes=2,
    devices=1,
    max_epochs=20,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
)
trainer.fit(model, DataLoader(torch.tensor([1.0, 5.0])))
print(f"OK rank {trainer.global_rank} on node {trainer.node_rank}: {model.value.item():.2f}")
