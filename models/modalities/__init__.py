"""The kinds of input. Each is the one place for the facts about its inputs."""

from kshot.models.modalities.base import Modality
from kshot.models.modalities.image import Image
from kshot.models.modalities.table import TableRow
from kshot.models.modalities.text import Text

MODALITIES: dict[str, Modality] = {
    "text": Text(),
    "image": Image(),
    "features": TableRow(),
}
