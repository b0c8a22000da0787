"""The interface between a recommender method and the code that selects, trains and updates it."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import NamedTuple

from kinvec.algorithms.recommenders.fit_result import FitResult
from kinvec.algorithms.recommenders.warm_start import WarmStart
from kinvec.data.interactions import Interactions
from kinvec.metadata import Settings, SettingValue, ValidationReport
from kinvec.parallel import count_available_cores
from kinvec.training.loop import ProgressCallback, TrainingCallback
from kinvec.training.parameters import create_config
from kinvec.validation import drop_none

MAX_CUDA_ROW_LENGTH = 1024  # the next-item and ALS kernels hold complete rows in registers


@dataclass(frozen=True, kw_only=True)
class RecommenderConfig:
    """The settings that every method accepts. Each method subclasses it with its hyperparameters.

    Field names are public parameter names, which models store and checkpoints hash.
    """

    trend: bool | None = None
    """Whether a recent-popularity term is added to the scores after training."""
    ranker: bool | None = None
    """Whether a ranker reorders the candidates that the method retrieves."""
    min_count: int | None = None
    """The minimum row count of an item, which the reader has already applied."""
    seed: int = 1
    """The random seed."""
    threads: int = field(default_factory=count_available_cores)
    """The maximum number of training threads."""
    device: str | None = None
    """The training device; None selects the method's default."""

    def to_settings(self) -> Settings:
        """Return the fields that are not None, by name."""
        return drop_none(asdict(self))


class LinearRange(NamedTuple):
    """A search range that is sampled uniformly."""

    minimum: float
    maximum: float


class LogRange(NamedTuple):
    """A search range that is sampled log-uniformly."""

    minimum: float
    maximum: float


class RelativeRange(NamedTuple):
    """A log-uniform search range from the default divided by `factor` to the default times it."""

    factor: float


type SearchRange = LinearRange | LogRange | RelativeRange

DIM_RANGE = LogRange(32, 256)
WINDOW_RANGE = LogRange(2, 40)
EPOCHS_RANGE = RelativeRange(2)
LEARNING_RATE_RANGE = RelativeRange(4)
REGULARIZATION_RANGE = RelativeRange(5)

# Yields a function after each epoch, which returns the result of the epochs so far.
type EpochIterator = Generator[Callable[[], FitResult], None, None]


class AutoPolicy(NamedTuple):
    """The eligibility, trial order and default settings of a method under `method="auto"`.

    Attributes:
        cost_rank: Candidates run in ascending order of this, so that the fastest is first.
        is_applicable: Returns whether the method is a candidate for a dataset; None for always.
        default_settings: Defaults that replace the config's when the method is a candidate.
        is_fallback: Whether the method is used when the dataset is too small to validate on.
    """

    cost_rank: int
    is_applicable: Callable[[Interactions], bool] | None = None
    default_settings: Mapping[str, SettingValue] = {}
    is_fallback: bool = False


@dataclass(frozen=True)
class WarmStartSpec[Config]:
    """The training function and default hyperparameters of a method's incremental update.

    Attributes:
        fit: Trains on a dataset from a `WarmStart`, and returns the `FitResult`.
        min_epoch_fraction: By default, an update trains for this fraction of the original epochs,
            or for the fraction of new events if that is larger. None keeps the epoch count.
        learning_rate_factor: The default learning rate of an update, relative to the original.
        requires_alignment: Whether the embeddings can rotate, and so must be Procrustes-aligned.
    """

    fit: Callable[
        [Interactions, Config, ProgressCallback | None, TrainingCallback | None, WarmStart],
        FitResult,
    ]
    min_epoch_fraction: float | None = None
    learning_rate_factor: float | None = None
    requires_alignment: bool = True


@dataclass(frozen=True, kw_only=True)
class MethodSpec[Config: RecommenderConfig]:
    """A recommender method: its config, training functions, search space and capabilities.

    Attributes:
        config_class: The dataclass of the method's hyperparameters.
        fit: Trains on a dataset, and returns the scorer with the resolved settings.
        search_space: The range of each hyperparameter that `tune` searches.
        warm_start: None if an update refits the method, and aligns it to the previous model.
        iterate_epochs: An incremental `fit`, with which validation trials stop early.
        compute_holdout_errors: Returns rating prediction errors on a random holdout set.
        auto_policy: None if `method="auto"` never tries the method.
        requires_order: Whether automatic selection requires sequential interactions.
        requires_ratings: Whether the method trains on explicit ratings, including low ones.
        supports_features: Whether it trains on side features, and so embeds cold-start items.
        supports_distributed: Whether it can train on several ranks.
        supports_cuda: Whether it can train on a CUDA device.
        cuda_limits: The maximum value of each setting that its CUDA kernels restrict.
        uses_pytorch: Whether it requires PyTorch, and itself validates and records its `device`.
    """

    config_class: type[Config]
    fit: Callable[
        [Interactions, Config, ProgressCallback | None, TrainingCallback | None], FitResult
    ]
    search_space: Mapping[str, SearchRange]
    warm_start: WarmStartSpec[Config] | None = None
    iterate_epochs: (
        Callable[[Interactions, Config, ProgressCallback | None], EpochIterator] | None
    ) = None
    compute_holdout_errors: Callable[[Interactions, Config], ValidationReport] | None = None
    auto_policy: AutoPolicy | None = None
    requires_order: bool = False
    requires_ratings: bool = False
    supports_features: bool = False
    supports_distributed: bool = False
    supports_cuda: bool = False
    cuda_limits: Mapping[str, int] = field(default_factory=dict)
    uses_pytorch: bool = False

    @property
    def setting_names(self) -> list[str]:
        """The name of every setting that the method accepts."""
        return [config_field.name for config_field in fields(self.config_class)]

    @property
    def hyperparameter_names(self) -> list[str]:
        """The names of the method-specific settings, in declaration order."""
        method_setting_names = self.setting_names[len(fields(RecommenderConfig)) :]
        return [*method_setting_names, "device"] if self.uses_pytorch else method_setting_names

    def create_config(self, settings: Mapping[str, SettingValue]) -> Config:
        """Return the method's config from `settings`, ignoring those of other methods."""
        return create_config(self.config_class, settings)

    def is_suitable(self, interactions: Interactions) -> bool:
        """Return whether automatic selection may use the method for `interactions`."""
        if self.requires_order and not interactions.is_sequential:
            return False
        is_applicable = self.auto_policy.is_applicable if self.auto_policy else None
        return is_applicable is None or is_applicable(interactions)
