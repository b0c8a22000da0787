"""The base class of training callbacks."""


class CallbackAny2Vec[TrainedModel]:
    """Training hooks that do nothing by default. In each, the model can be queried and saved."""

    def on_train_begin(self, model: TrainedModel) -> None:
        """Handle the start of training, before the first epoch.

        Args:
            model: The model in training.
        """

    def on_epoch_begin(self, model: TrainedModel) -> None:
        """Handle the start of an epoch.

        Args:
            model: The model in training.
        """

    def on_epoch_end(self, model: TrainedModel) -> None:
        """Handle the end of an epoch.

        Args:
            model: The model in training.
        """

    def on_train_end(self, model: TrainedModel) -> None:
        """Handle the end of training, after the last epoch.

        Args:
            model: The trained model.
        """
