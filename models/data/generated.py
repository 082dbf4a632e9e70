"""Families of generated tasks, by the name that stands for them in place of a data set."""

from models.data import curves
from models.data.curves import Curves
from models.data.episodes import Source
from models.data.random_tables import RandomTables

FAMILIES: dict[str, Source] = {
    "tables": RandomTables(),
    "sinusoid": Curves([curves.sinusoid]),
    "sinusoid-meta-sgd": Curves([curves.stretched_sinusoid]),
    "polynomial": Curves([curves.polynomial]),
    "sawtooth": Curves([curves.sawtooth]),
    "curves": Curves([curves.polynomial, curves.sinusoid, curves.sawtooth]),
}
