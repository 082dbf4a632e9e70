"""Networks, by the name that a card gives them."""

from collections.abc import Callable
from functools import partial

from kshot.models.artifacts.card import Json
from kshot.models.errors import KshotError
from kshot.models.networks.base import Network
from kshot.models.networks.conv import MiniImageNetNetwork, OmniglotNetwork, WideNetwork
from kshot.models.networks.custom import CustomNetwork
from kshot.models.networks.mlp import MLP

NETWORKS: dict[str, Callable[..., Network]] = {
    "linear": partial(MLP, hidden=()),
    "mlp": MLP,
    "omniglot": OmniglotNetwork,
    "miniimagenet": MiniImageNetNetwork,
    "wide": WideNetwork,
}


def build_network(spec: Json) -> Network:
    settings = dict(spec)
    name = settings.pop("name")
    if ":" in name:
        return CustomNetwork(name, **settings)
    if name not in NETWORKS:
        raise KshotError(f"there is no network {name}; use {', '.join(NETWORKS)} or module:factory")
    return NETWORKS[name](**settings)
