"""The options of the paper's models. properties/model/ has their defaults and meanings."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.options.networks import NetworkOptions
from recbole_coupledcf.options.values import ANY_CASE, Count, Counts, Mark, Natural

Layers = Annotated[Counts, Field(min_length=1)]
_MAX_ACTIVATIONS = 1 << 29  # 2 GB of float32 in one layer of one batch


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
    pooling: Annotated[Literal["none", "max", "average"], ANY_CASE, BeforeValidator(str), Mark.NULL_IS_OFF]
    pool_size: Count

    def widest_layer(self) -> int:
        side = self.attribute_size
        widest = super().widest_layer()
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
