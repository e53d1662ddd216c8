"""Train a digit classifier on the Free Spoken Digit Dataset, and test it on a speaker it never heard.

python examples/spoken_digits.py fsdd/recordings
"""

import argparse
import tempfile

import polars as pl
import torch
from torch import nn

import audiolake as al


def features(batch: dict) -> torch.Tensor:
    """Log spectra in 32 bands, without each clip's own mean, which is mostly its microphone."""
    window = torch.hann_window(256)
    power = torch.stft(batch["audio"], 256, 80, window=window, return_complex=True).abs().square()
    bands = power[:, 1:].unflatten(1, (32, 4)).mean(dim=2)
    bands = (bands / bands.amax(dim=(1, 2), keepdim=True) + 1e-5).log() / 4
    heard = (torch.arange(bands.shape[2]) <= batch["audio_lens"][:, None] // 80)[:, None]
    mean = (bands * heard).sum(dim=2, keepdim=True) / heard.sum(dim=2, keepdim=True)
    return ((bands - mean) * heard)[:, None]


def block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
        nn.MaxPool2d(2, ceil_mode=True),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", help="a folder of files named like 7_jackson_32.wav")
    parser.add_argument("--unheard", default="theo", help="the speaker to test on")
    parser.add_argument("--epochs", type=int, default=12)
    arguments = parser.parse_args()
    torch.manual_seed(0)

    with tempfile.TemporaryDirectory() as folder:
        digits = al.ingest(arguments.recordings, f"{folder}/digits")
        digits.update(digit="split_part(id, '_', 1)::int", speaker="split_part(id, '_', 2)")
        is_unheard = pl.col("speaker") == arguments.unheard
        # Lengths are mixed in a batch here, since they give the digit away to batch normalisation.
        train = al.Loader(
            digits.filter(~is_unheard),
            batch_size=32,
            bucketing=False,
            transform=al.SpeedPerturb((0.85, 0.92, 1, 1.08, 1.15)),
        )
        test = train.validation(digits.filter(is_unheard))

        model = nn.Sequential(
            block(1, 16),
            block(16, 32),
            block(32, 64),
            nn.AdaptiveMaxPool2d((4, 1)),
            nn.Flatten(),
            nn.Dropout(0.3),
            nn.Linear(256, 10),
        )
        optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, 5e-3, total_steps=arguments.epochs * (len(train) + 1)
        )
        for epoch in range(arguments.epochs):
            for batch in train:
                loss = nn.functional.cross_entropy(model(features(batch)), torch.as_tensor(batch["digit"]))
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                schedule.step()
            print(f"epoch {epoch + 1}: loss {loss.item():.3f}")

        model.eval()
        with torch.no_grad():
            right = torch.cat([model(features(b)).argmax(dim=1) == torch.as_tensor(b["digit"]) for b in test])
        print(
            f"Accuracy on {arguments.unheard}, never heard: {right.float().mean():.1%} of {len(right)} clips"
        )


if __name__ == "__main__":
    main()
