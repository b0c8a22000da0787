"""A conditional GAN for MNIST, whose generator receives the class through a 10 x 8 embedding.

python conditional_gan.py mnist.csv digits.png [EPOCHS]

Each line of the file has 784 pixel values from 0 to 255, followed by the label.
"""

import sys

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.svm import SVC
from torch import nn
from torch.nn.functional import one_hot, softplus

from kinvec.nn import Embedding

NOISE_DIMENSION = 32


class Generator(nn.Module):
    def __init__(self):
        super().__init__()
        # This layer applies its own optimizer step during backward().
        self.label_embedding = Embedding(8, "adam", lr=0.002, init=2)
        self.layers = nn.Sequential(
            *(nn.Linear(NOISE_DIMENSION + 8, 256), nn.BatchNorm1d(256), nn.ReLU()),
            *(nn.Linear(256, 512), nn.BatchNorm1d(512), nn.ReLU()),
            *(nn.Linear(512, 784), nn.Sigmoid()),
        )
        nn.init.constant_(self.layers[-2].bias, -2)  # most pixel values are zero

    def forward(self, labels):
        noise = torch.randn(len(labels), NOISE_DIMENSION)
        return self.layers(torch.cat([noise, self.label_embedding(labels)], dim=1))


def compute_discriminator_logits(images, labels):
    """Return the discriminator's logit for each image's class in `labels`, with instance noise."""
    class_logits = discriminator(images + 0.1 * torch.randn_like(images))
    return (class_logits * one_hot(labels, 10)).sum(dim=1)


def apply_gradient_step(optimizer, loss):
    optimizer.zero_grad()
    loss.mean().backward()
    optimizer.step()


if len(sys.argv) < 3:
    sys.exit(__doc__)
epoch_count = int(sys.argv[3]) if len(sys.argv) > 3 else 100

torch.manual_seed(0)
rows = np.loadtxt(sys.argv[1], delimiter=",", dtype=np.float32)
images, labels = torch.from_numpy(rows[:, :784] / 255), torch.from_numpy(rows[:, 784]).long()
generator = Generator()
discriminator = nn.Sequential(
    nn.Linear(784, 256),
    nn.LeakyReLU(0.2),
    nn.Linear(256, 256),
    nn.LeakyReLU(0.2),
    nn.Linear(256, 10),
)
generator_optimizer, discriminator_optimizer = (
    torch.optim.Adam(network.parameters(), 0.001, (0.5, 0.999), fused=True)
    for network in (generator, discriminator)
)

for _ in range(epoch_count):
    for batch_rows in torch.randperm(len(images)).split(100):
        real_images, batch_labels = images[batch_rows], labels[batch_rows]
        fake_images = generator(batch_labels)
        real_loss = softplus(-compute_discriminator_logits(real_images, batch_labels))
        fake_loss = softplus(compute_discriminator_logits(fake_images.detach(), batch_labels))
        apply_gradient_step(discriminator_optimizer, real_loss + fake_loss)
        generator_loss = softplus(-compute_discriminator_logits(fake_images, batch_labels))
        apply_gradient_step(generator_optimizer, generator_loss)

target_labels = torch.arange(10).repeat(100)
with torch.no_grad():
    fake_images = generator.eval()(target_labels).numpy()
accuracy = np.mean(SVC().fit(images, labels).predict(fake_images) == target_labels.numpy())
embedding_table = generator.label_embedding.table
print(f"Label embedding table: {len(embedding_table)} x {embedding_table.dim}")
print(f"Classifier accuracy on generated images: {accuracy:.3f}")

figure = Figure((5, 3.4), layout="constrained")
axes = figure.subplots()
image_grid = fake_images[:60].reshape(6, 10, 28, 28).swapaxes(1, 2).reshape(168, 280)
axes.imshow(image_grid, cmap="gray_r")
axes.set(xticks=np.arange(14, 280, 28), xticklabels=range(10), yticks=[], xlabel="Class label")
figure.savefig(sys.argv[2], dpi=110)
