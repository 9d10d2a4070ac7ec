"""The options of our networks. properties/model/ has their defaults and meanings."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.options.values import ANY_CASE, NUMBER, Count, Counts, Frozen, Natural, Number, Share

Layers = Annotated[Counts, Field(min_length=1)]
_MAX_ACTIVATIONS = 1 << 29  # 2 GB of float32 in one layer of one batch


class NetworkOptions(Frozen):
    """Picked out of all the options of a run."""

    model_config = ConfigDict(extra="ignore")

    tuned: bool
    compiled_kernel: bool
    embedding_size: Count
    dropout_prob: Share

    def check_batch(self, rows: int) -> None:
        """Refuse a batch size that this network cannot hold."""


class DeepCFOptions(NetworkOptions):
    implicit_hidden_size: Counts
    fusion_hidden_size: Layers


class CouplingOptions(DeepCFOptions):
    """With the explicit branch, and so the global vector."""

    global_vector: ClassVar[bool] = True
    attribute_size: Count
    explicit_hidden_size: Layers

    def widest_layer(self) -> int:
        return self.attribute_size**2

    def check_batch(self, rows: int) -> None:
        if self.widest_layer() * rows > _MAX_ACTIVATIONS:
            raise UserError(
                f"attribute_size {self.attribute_size} needs over 2 GB for one layer. "
                f"Lower it, or lower train_batch_size to {_MAX_ACTIVATIONS // self.widest_layer()}."
            )


class ConvolutionOptions(CouplingOptions):
    """With the local vector too."""

    conv_channels: Layers
    kernel_size: Count
    padding: Natural
    pooling: Annotated[Literal["none", "max", "average"], ANY_CASE, BeforeValidator(str)]
    pool_size: Count

    def widest_layer(self) -> int:
        side, widest = self.attribute_size, super().widest_layer()
        remedy = "Raise attribute_size or padding, or list fewer conv_channels."
        for number, channels in enumerate(self.conv_channels, 1):
            if self.kernel_size > side + 2 * self.padding:
                raise UserError(
                    f"kernel_size {self.kernel_size} does not fit the {side}x{side} input of convolution {number} "
                    f"with padding {self.padding}. {remedy}"
                )
            side += 2 * self.padding - self.kernel_size + 1
            widest = max(widest, side * side * channels)
            if self.pooling != "none":
                if self.pool_size > side:
                    raise UserError(
                        f"pooling with pool_size {self.pool_size} does not fit the {side}x{side} output of "
                        f"convolution {number}. {remedy}"
                    )
                side //= self.pool_size
        return widest

    @model_validator(mode="after")
    def _layers_fit(self) -> Self:
        self.widest_layer()
        return self


class LocalOnlyOptions(ConvolutionOptions):
    global_vector: ClassVar[bool] = False


class PlusOptions(NetworkOptions):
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
        return self.history_reader == "mixing" and self.history_length > 0
