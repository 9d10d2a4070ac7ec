"""The options of the paper's models. properties/model/ has their defaults and meanings."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.options.networks import NetworkOptions
from recbole_coupledcf.options.values import ANY_CASE, Count, Counts, Mark, Natural

Layers = Annotated[Counts, Field(min_length=1)]
_MAX_ACTIVATIONS = 1 << 29  # 2 GB of float32 in one layer of one batch
_SIZE_REMEDY = "Raise attribute_size or padding, or list fewer conv_channels."


class DeepCFOptions(NetworkOptions):
    """The options of the implicit branch and the fusion, which all four models have."""

    implicit_hidden_size: Counts
    fusion_hidden_size: Layers


class CouplingOptions(DeepCFOptions):
    """The options of gCoupledCF, which adds the explicit branch with its global vector."""

    global_vector: ClassVar[bool] = True
    attribute_size: Count
    explicit_hidden_size: Layers

    def widest_layer(self) -> int:
        """The most numbers that the coupling matrix, or a convolution of it, holds for one pair."""
        return self.attribute_size**2

    def check_batch(self, rows: int) -> None:
        """Refuse a batch of so many ``rows`` that one layer would be too large."""
        widest = self.widest_layer()
        if widest * rows > _MAX_ACTIVATIONS:
            raise UserError(
                f"attribute_size {self.attribute_size} needs over 2 GB for one layer. "
                f"Lower it, or lower train_batch_size to {_MAX_ACTIVATIONS // widest}."
            )


class ConvolutionOptions(CouplingOptions):
    """The options of CoupledCF, which has the local vector too."""

    conv_channels: Layers
    kernel_size: Count
    padding: Natural
    pooling: Annotated[Literal["none", "max", "average"], ANY_CASE, BeforeValidator(str), Mark.NULL_IS_OFF]
    pool_size: Count

    def widest_layer(self) -> int:
        """The most numbers that a layer holds for one pair. It refuses a kernel or a pool that does not fit."""
        side = self.attribute_size
        widest = super().widest_layer()
        for number, channels in enumerate(self.conv_channels, 1):
            if self.kernel_size > side + 2 * self.padding:
                raise UserError(
                    f"kernel_size {self.kernel_size} does not fit the {side}x{side} input of convolution {number} "
                    f"with padding {self.padding}. {_SIZE_REMEDY}"
                )
            side += 2 * self.padding - self.kernel_size + 1
            widest = max(widest, side * side * channels)

            if self.pooling != "none":
                if self.pool_size > side:
                    raise UserError(
                        f"pooling with pool_size {self.pool_size} does not fit the {side}x{side} output of "
                        f"convolution {number}. {_SIZE_REMEDY}"
                    )
                side //= self.pool_size
        return widest

    @model_validator(mode="after")
    def _layers_fit(self) -> Self:
        self.widest_layer()  # for its errors
        return self


class LocalOnlyOptions(ConvolutionOptions):
    """The options of lCoupledCF, which leaves out the global vector."""

    global_vector: ClassVar[bool] = False
