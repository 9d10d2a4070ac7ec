"""The options that all our networks have. Each model's folder adds its own."""

from pydantic import ConfigDict

from recbole_coupledcf.options.values import Count, Frozen, Share


class NetworkOptions(Frozen):
    """The options of a network, picked out of all those of a run."""

    model_config = ConfigDict(extra="ignore")

    tuned: bool
    compiled_kernel: bool
    embedding_size: Count
    dropout_prob: Share

    def check_batch(self, rows: int) -> None:
        """Refuse a batch size that this network cannot hold."""
