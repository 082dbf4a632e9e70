"""Families of generated tasks, by the name that stands for them in place of a data set."""

from kshot.models.data.sampling.samplers import EpisodeSampler
from kshot.models.data.synthetic import curves
from kshot.models.data.synthetic.curves import Curves
from kshot.models.data.synthetic.random_tables import RandomTables

FAMILIES: dict[str, EpisodeSampler] = {
    "tables": RandomTables(),
    "sinusoid": Curves([curves.sinusoid]),
    "sinusoid-meta-sgd": Curves([curves.stretched_sinusoid]),
    "polynomial": Curves([curves.polynomial]),
    "sawtooth": Curves([curves.sawtooth]),
    "curves": Curves([curves.polynomial, curves.sinusoid, curves.sawtooth]),
}
