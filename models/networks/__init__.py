"""Networks, by the name that a card gives them."""

from collections.abc import Callable, Sequence
from functools import partial

from kshot.models.encoders.base import Encoder
from kshot.models.encoders.pixels import PixelEncoder
from kshot.models.errors import KshotError
from kshot.models.examples import Json
from kshot.models.networks.base import Network
from kshot.models.networks.conv import MiniImageNetNetwork, OmniglotNetwork, WideNetwork
from kshot.models.networks.custom import ModuleNetwork, load_module
from kshot.models.networks.mlp import MLP

NETWORKS: dict[str, Callable[..., Network]] = {
    "linear": partial(MLP, hidden=()),
    "mlp": MLP,
    "omniglot": OmniglotNetwork,
    "miniimagenet": MiniImageNetNetwork,
    "wide": WideNetwork,
}


def network_spec(name: str | None, encoder: Encoder, shape: Sequence[int]) -> Json:
    """Return a card's `network` for inputs of this shape. Only pixels suit a convolution."""
    if isinstance(encoder, PixelEncoder):
        name = name or ("omniglot" if encoder.ink else "miniimagenet")
    elif name not in (None, "linear", "mlp") and ":" not in str(name):
        raise KshotError(f"{name} doesn't suit this data; use linear, mlp or module:factory")
    return {"name": name or "mlp", "shape": list(shape)}


def build_network(spec: Json) -> Network:
    settings = dict(spec)
    name = settings.pop("name")
    if ":" in name:
        return ModuleNetwork.checked(load_module(name), settings["shape"], name)
    if name not in NETWORKS:
        raise KshotError(f"there is no network {name}; use {', '.join(NETWORKS)} or module:factory")
    return NETWORKS[name](**settings)
