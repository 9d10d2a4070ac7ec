"""The options of CoupledCFPlus. properties/model/ has their defaults and meanings."""

from typing import Annotated, Literal

from pydantic import Field

from recbole_coupledcf.options.networks import NetworkOptions
from recbole_coupledcf.options.values import ANY_CASE, NUMBER, Natural, Number, Share


class PlusOptions(NetworkOptions):
    """The options that CoupledCFPlus has beyond those of every network."""

    attribute_size: Natural
    item_offsets: bool
    history_length: Natural
    history_reader: Annotated[Literal["mixing", "sum"], ANY_CASE]
    blend: bool
    likeness: bool
    link_l2: Annotated[float, Field(gt=0), NUMBER]
    item_id_dropout: Share
    softmax_candidates: Annotated[int, Field(ge=2), NUMBER]
    new_user_size: Natural
    new_user_l2: Number

    @property
    def mixes(self) -> bool:
        """Whether the network reads the latest events with the mixer."""
        return self.history_reader == "mixing" and self.history_length > 0
