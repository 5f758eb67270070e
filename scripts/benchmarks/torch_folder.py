"""The script that a PyTorch user would write to train on, or classify, a folder of JPEGs.

usage: torch_folder.py train|predict NETWORK.json FOLDER THREADS WORKERS
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torch_model import Model, Trainer


class Folder(Dataset):
    def __init__(self, root, channels, height, width):
        self.paths = sorted(Path(root).glob("*/*.jpg"))
        self.classes = sorted({path.parent.name for path in self.paths})
        self.mode, self.size = "RGB" if channels == 3 else "L", (width, height)

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        path = self.paths[index]
        with Image.open(path) as image:
            image.draft(self.mode, self.size)  # decode at reduced size
            pixels = np.array(image.convert(self.mode).resize(self.size, Image.BILINEAR))
        return np.atleast_3d(pixels), self.classes.index(path.parent.name)


def main(job, description, root, threads, workers):
    torch.set_num_threads(int(threads))
    model = Model(json.loads(Path(description).read_text()))
    folder, training = Folder(root, *model.input_shape), job == "train"
    loader = DataLoader(folder, model.net.batch, shuffle=training, num_workers=int(workers))
    batches = ((images.permute(0, 3, 1, 2) / 255, labels) for images, labels in loader)
    if training:
        trainer = Trainer(model, "channels-last")
        for x, labels in batches:
            trainer.step(x, labels)
        torch.save(model.state_dict(), "model.pt")
        return
    model.load_state_dict(torch.load("model.pt"))
    model.eval().to(memory_format=torch.channels_last)
    paths = iter(folder.paths)
    with torch.inference_mode():
        for x, _ in batches:
            probabilities, labels = model(x).softmax(1).max(1)
            for label, probability in zip(labels.tolist(), probabilities.tolist()):
                print(f"{next(paths)},{folder.classes[label]},{probability}")


if __name__ == "__main__":
    main(*sys.argv[1:])
