"""The interface of alignment models."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

from pydantic import Field

from harness.crystals.container import Crystals
from harness.models.model import Model, ModelOptions
from harness.utils.arrays import Array


class AlignmentOptions(ModelOptions):
    """The options that all alignment models have.

    Attributes:
        spare_validation: Hold out 10% of the training rows if the split has no validation rows.
    """

    spare_validation: bool = Field(
        default=True,
        description="Hold out 10% of the training rows if there are no validation rows.",
    )

    def wants_validation(self) -> bool:
        return self.spare_validation


class DecodedStructures(NamedTuple):
    """Decoded crystals, with the sites of all rows concatenated in row order.

    Attributes:
        cell_parameters: Shape (rows, 6): a, b and c in Å, then the angles in degrees.
        frac_coords: Shape (sites, 3), the fractional coordinates.
        element_probabilities: Shape (sites, 118). Column 0 is hydrogen.
    """

    cell_parameters: Array
    frac_coords: Array
    element_probabilities: Array


class AlignmentModel(Model):
    """The base class of models that embed structures and properties in one latent space."""

    Options: ClassVar[type[AlignmentOptions]] = AlignmentOptions

    @abstractmethod
    def encode_structures(self, crystals: Crystals) -> Array:
        """Embed crystal structures in the latent space.

        Args:
            crystals: The rows to encode.

        Returns:
            Shape (rows, width). The harness normalizes each row to unit length.
        """

    @abstractmethod
    def encode_properties(self, properties: Array) -> Array:
        """Embed property vectors in the latent space.

        Args:
            properties: Shape (rows, targets), in the task's units.

        Returns:
            Shape (rows, width). The harness normalizes each row to unit length.
        """

    @abstractmethod
    def predict_properties(self, crystals: Crystals) -> Array:
        """Predict the properties from the structures alone.

        Args:
            crystals: The rows to predict.

        Returns:
            Shape (rows, targets), in the task's units.
        """

    @abstractmethod
    def decode(
        self,
        structure_latents: Array,
        property_latents: Array,
        atom_counts: Array,
        true_frac_coords: Array | None,
    ) -> DecodedStructures:
        """Decode crystals from their latent vectors.

        Args:
            structure_latents: Shape (rows, width), with rows of unit length.
            property_latents: Shape (rows, width), with rows of unit length.
            atom_counts: Shape (rows,), the number of sites to decode for each row.
            true_frac_coords: Shape (sites, 3), the true fractional coordinates wrapped into the
                cell, or None to decode without them.

        Returns:
            The cells, coordinates and element probabilities. A row with NaN counts as a mismatch.
        """
