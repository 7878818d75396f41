"""Trains a small autoencoder with kstamp's convolutions and their gradients."""

import torch

import kstamp.torch

torch.manual_seed(0)
images = torch.rand(16, 8, 32, 32, device="cuda").to(memory_format=torch.channels_last)
encoder = (torch.randn(64, 8, 2, 2, device="cuda") / 8).to(memory_format=torch.channels_last).requires_grad_()
decoder = (torch.randn(64, 8, 2, 2, device="cuda") / 8).to(memory_format=torch.channels_last).requires_grad_()
bias = torch.zeros(64, device="cuda", requires_grad=True)
optimizer = torch.optim.Adam([encoder, decoder, bias], lr=0.01)

losses = []
for _ in range(100):
    with torch.autocast("cuda", torch.bfloat16):
        code = kstamp.torch.conv2d(images, encoder, bias, stride=2, activation="relu")
        restored = kstamp.torch.conv_transpose2d(code, decoder, stride=2)
    loss = torch.nn.functional.mse_loss(restored.float(), images)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())

assert losses[-1] < losses[0] / 4
print(f"the loss fell from {losses[0]:.3f} to {losses[-1]:.3f}")
