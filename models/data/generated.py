"""Families of generated tasks, by the name that stands for them in place of a data set."""

import numpy as np

from models.data.episodes import Source
from models.data.random_tables import RandomTables
from models.data.sinusoids import Sinusoids

FAMILIES: dict[str, Source] = {
    "tables": RandomTables(),
    "sinusoid": Sinusoids(),
    "sinusoid-meta-sgd": Sinusoids(frequencies=(0.8, 1.2), phases=(-np.pi, 0.0)),
}
