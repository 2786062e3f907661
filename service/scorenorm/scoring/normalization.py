"""User-specific score normalization, from a user's current profile and a calibration's population.

Every method is an affine map, (y - offset) / scale, and has a module in `scorenorm.scoring.methods`.
The notation and equation numbers are those of Poh, Bengio and Ross, "Revisiting Doddington's Zoo":

    f-norm    (y - μ_j^I) / (γ μ_j^C + (1 - γ) μ^C - μ_j^I)    eq. 14
    z-norm    (y - μ_j^I) / σ_j^I                              eq. 3
    z-shift   y - μ_j^I                                        eq. 4
    llr       log(p(y|C, j) / p(y|I, j)), linearized           eq. 1
    raw       y

    y         the attempt's similarity
    μ_j^C     user j's genuine (client) mean                   profile.genuine.mean
    μ_j^I     user j's impostor mean                           profile.impostor.mean
    σ_j^I     user j's impostor standard deviation             profile.impostor.std
    μ^C       the population's genuine mean                    population.genuine.mean
    γ         the weight of μ_j^C against μ^C, from 0 to 1     Normalizer.gamma
"""

from dataclasses import dataclass, fields
from typing import Generic

from scorenorm.data.numeric import LARGE_FLOAT, FloatArray, FloatOrArray, RowSelector, where
from scorenorm.data.profiles import Profile
from scorenorm.options import MethodName
from scorenorm.scoring.methods import METHODS
from scorenorm.scoring.outliers import OutlierLimits
from scorenorm.scoring.population import Population


@dataclass(frozen=True)
class AffineTransform:
    """The map from x to slope × x + intercept."""

    slope: float
    intercept: float


IDENTITY_TRANSFORM = AffineTransform(1.0, 0.0)


@dataclass(slots=True)
class Normalization(Generic[FloatOrArray]):
    """A user's offset and scale, and the distribution of the user's normalized impostor scores.

    `impostor_mean` and `impostor_std` are shrunk toward the population, and `sample_mean` and `sample_std`
    are not. `guard_cap` is the highest normalized score that the account guard may require.
    """

    offset: FloatOrArray
    scale: FloatOrArray
    impostor_mean: FloatOrArray
    impostor_std: FloatOrArray
    sample_mean: FloatOrArray
    sample_std: FloatOrArray
    impostor_count: FloatOrArray
    guard_cap: FloatOrArray

    @property
    def columns(self) -> list[FloatOrArray]:
        """The values of the fields, in order."""
        return [getattr(self, field.name) for field in fields(self)]

    def normalize(self, similarity: FloatOrArray) -> FloatOrArray:
        """Return the normalized score, (similarity - offset) / scale."""
        return (similarity - self.offset) / self.scale

    def denormalize(self, normalized: FloatOrArray) -> FloatOrArray:
        """Return the similarity that has the score `normalized`."""
        return self.offset + normalized * self.scale

    def standardize(self, normalized: FloatOrArray) -> FloatOrArray:
        """Return the z-score of `normalized` in the user's impostor distribution."""
        return (normalized - self.impostor_mean) / self.impostor_std

    def apply_transform(self, slope: FloatOrArray, intercept: FloatOrArray) -> Normalization[FloatOrArray]:
        """Return the normalization whose result is `slope` × this one's result + `intercept`.

        The impostor statistics are transformed too, so the account guard stays at the same raw score.
        """
        scale = self.scale / slope
        return Normalization(
            self.offset - intercept * scale,
            scale,
            slope * self.impostor_mean + intercept,
            slope * self.impostor_std,
            slope * self.sample_mean + intercept,
            slope * self.sample_std,
            self.impostor_count,
            slope * self.guard_cap + intercept,
        )

    def take(self: Normalization[FloatArray], rows: RowSelector) -> Normalization[FloatArray]:
        """Return the normalizations that `rows` selects."""
        return Normalization(*(column[rows] for column in self.columns))


@dataclass(frozen=True)
class Normalizer:
    """A normalization method with its parameters for one matcher.

    `gamma` is γ in F-norm (eq. 14) and in the selection ratio. `llr_transform` calibrates the output of the
    method `llr` as a natural log-likelihood ratio.
    """

    method: MethodName
    gamma: float
    population: Population
    llr_transform: AffineTransform

    @property
    def outlier_limits(self) -> OutlierLimits:
        """The population's outlier limits."""
        return self.population.outlier_limits

    @property
    def reported_gamma(self) -> float | None:
        """`gamma` if the method is F-norm, and otherwise None."""
        return self.gamma if self.method == "f-norm" else None

    def compute_normalization(self, profile: Profile[FloatOrArray]) -> Normalization[FloatOrArray]:
        """Return the normalization of the user who has `profile`."""
        population = self.population
        impostor = profile.impostor
        offset, scale = METHODS[self.method](profile, population, self.gamma)
        if self.method == "llr":
            scale = scale / self.llr_transform.slope
            offset = offset - self.llr_transform.intercept * scale
        impostor_mean, impostor_std = population.predict_impostor(impostor)
        sample_mean, sample_std = population.impostor.predict_without_shrinkage(impostor, impostor_std)
        return Normalization(
            offset,
            scale,
            (impostor_mean - offset) / scale,
            impostor_std / scale,
            (sample_mean - offset) / scale,
            sample_std / scale,
            impostor.n,
            (population.compute_guard_cap(impostor) - offset) / scale,
        )

    def compute_selection_ratio(self, profile: Profile[FloatOrArray]) -> FloatOrArray:
        """Return the constrained F-norm ratio (eq. 21), which ranks a fusion's members for a user.

        It is undefined with fewer than two impostor scores, and the result is then `-LARGE_FLOAT`.
        """
        return where(
            profile.impostor.n > 1,
            self.population.compute_constrained_f_norm_ratio(profile, self.gamma),
            -LARGE_FLOAT,
        )
