"""Answer episodes with the `image` of release 0.1.0. It runs with that release on its path."""

import sys

import torch

if __name__ == "__main__":
    from models.initialization import Initialization, shipped
    from models.support import Support

    from models.evaluation import adapted

    method = adapted(Initialization.from_bytes(shipped()["image"].read_bytes()))
    with torch.no_grad():
        logits = [method(Support.of(x, y), queries) for x, y, queries in torch.load(sys.argv[1])]
    torch.save(logits, sys.argv[1])
