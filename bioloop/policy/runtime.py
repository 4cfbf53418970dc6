"""The encoder and the decoder, ready to run in the loop."""

from torch import nn

from bioloop.policy.deploy import Buffers, deployed, flat_weights
from bioloop.policy.networks import Networks, seeded


class Runtime:
    def __init__(self, networks: Networks, encodes: bool = True, decodes: bool = True) -> None:
        """`encodes` and `decodes` are false where a rule does that."""
        features = networks.shape.readouts * networks.config.rounds
        with seeded(0):
            encoder, decoder = deployed(networks)
            self.encoder = _built(encoder, networks.shape.observed, encodes)
            self.decoder = _built(decoder, features, decodes)
            self.load(networks)
            self.encoder.verify(networks.encoder)
            self.decoder.verify(networks.decoder)

    def load(self, networks: Networks) -> None:
        encoder_weights, decoder_weights = flat_weights(networks)
        self.encoder.load(encoder_weights)
        self.decoder.load(decoder_weights)


def _built(module: nn.Module, inputs: int, runs: bool) -> Buffers:
    if not runs:
        return Buffers(module, inputs)
    # ONNX takes a second to import.
    from bioloop.policy.graph import Graph

    return Graph(module, inputs)
