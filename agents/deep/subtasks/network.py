"""The network of `SubtaskDQN`: a controller, the options, and a representation."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from stable_baselines3.common.torch_layers import create_mlp
from torch import Tensor, nn

from gym_options.agents.deep.actions import Softmax
from gym_options.agents.deep.encoders import EmbeddingLinear, Encoder, Features
from gym_options.agents.deep.network import EncodingNetwork
from gym_options.agents.deep.scaling import ValueScale, weight_and_bias
from gym_options.agents.option_inputs import OptionInputs


class Heads(NamedTuple):
    """The network's outputs. `i` counts the states, `o` the subtasks and `a` the actions.

    Values are `widened`: the best is what it is, and the others lie further below it.

    Attributes:
        q: `[i, o + a]`, the controller's standardised value of each option and then of each action.
        subtask_q: `[i, o, a]`, each action's value for each subtask.
        f: `[i, j]`, the Laplacian's eigenfunctions, if subtasks are discovered.
    """

    q: Tensor
    subtask_q: Tensor
    f: Tensor


class Layers(nn.Sequential):
    """Normalised hidden layers on `Features`. With no outputs there are no layers."""

    def __init__(
        self, encoder: Encoder, *, hidden: list[int], outputs: int, activation_fn: type[nn.Module]
    ) -> None:
        inputs = 1 if encoder.n_hot else encoder.size
        layers = []
        if outputs:
            layers = create_mlp(
                inputs, outputs, hidden, activation_fn, post_linear_modules=[nn.LayerNorm]
            )
            if encoder.n_hot:
                layers[0] = EmbeddingLinear(encoder, [*hidden, outputs][0])
        super().__init__(*layers)

    def forward(self, features: Features) -> Tensor:
        dense, hot = features
        if not self._modules:
            return (dense if hot is None else hot)[:, :0].float()  # type: ignore[index]
        outputs: Tensor = super().forward(dense if hot is None else features)
        return outputs


class SubtaskNetwork(EncodingNetwork):
    """Three stacks of layers, so that the options can move to another task without the controller.

    Args:
        encoder: serves the controller, and the rest too unless there is an `option_encoder`.
        option_encoder: encodes the `option_inputs`, or everything if those are None.
        n_subtasks: how many options are learned.
        n_functions: how many eigenfunctions are.
    """

    def __init__(
        self,
        *,
        encoder: Encoder,
        option_encoder: Encoder | None,
        option_inputs: OptionInputs | None,
        actions: Softmax,
        n_subtasks: int,
        n_functions: int,
        net_arch: list[int],
        activation_fn: type[nn.Module],
    ) -> None:
        super().__init__()
        self.encoder, self.option_encoder = encoder, option_encoder
        self.option_inputs, self.actions, self.n_subtasks = option_inputs, actions, n_subtasks
        seen, n_actions = option_encoder or encoder, actions.outputs
        shape: dict[str, Any] = {"hidden": net_arch, "activation_fn": activation_fn}
        self.controller = Layers(encoder, outputs=n_subtasks + n_actions, **shape)
        self.options = Layers(seen, outputs=n_subtasks * n_actions, **shape)
        shape["hidden"] = [min(size, net_arch[-1]) for size in net_arch]
        self.representation = Layers(seen, outputs=n_functions, **shape)
        self.value_scale = ValueScale()
        self.value_scale.scale.fill_(ValueScale.SMALLEST)
        # Until a reward is seen, all choices are then exactly alike.
        for layers in filter(len, (self.controller, self.options)):
            for parameter in layers[-1].parameters():
                nn.init.zeros_(parameter)

    def option_modules(self) -> Iterator[nn.Module]:
        """Yield the modules that decide the options' policies and terminations."""
        yield from (self.options, self.representation, self.option_encoder or self.encoder)

    def value_layer(self) -> tuple[Tensor, Tensor]:
        """Return the weights and biases of the controller's last layer."""
        return weight_and_bias(self.controller[-1])

    def run_options(self, seen: Any) -> tuple[Tensor, Features]:
        """Return `Heads.subtask_q`, and the features that it came from."""
        features = (self.option_encoder or self.encoder)(seen)
        rows = self.options(features)
        return rows.view(len(rows), self.n_subtasks, self.actions.outputs), features

    def run_controller(self, observations: Any, features: Features) -> Tensor:
        """Return `Heads.q`, given the features from `run_options`."""
        shared = self.option_encoder is None
        q: Tensor = self.controller(features if shared else self.encoder(observations))
        return q

    def capped(self, q: Tensor, subtask_q: Tensor) -> Tensor:
        """Hold discovered options to Q(s, o) ≤ Q(s, π_o(s)), which true values obey.

        Their policies keep changing with the representation, and their values would lag behind.
        """
        if not len(self.representation):
            return q
        options, actions = q.tensor_split([self.n_subtasks], dim=1)
        return torch.cat([options.minimum(actions.gather(1, subtask_q.argmax(2))), actions], dim=1)

    def forward(self, observations: Any, *, represent: bool = True) -> Heads:
        subtask_q, features = self.run_options(self.cut(observations))
        f = self.representation(features) if represent else torch.empty(0)
        return Heads(self.run_controller(observations, features), subtask_q, f)
