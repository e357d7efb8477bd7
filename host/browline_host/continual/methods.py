"""The registry of `continual` methods. `--help` loads this module, so it imports none of them."""

METHODS: dict[str, tuple[str, tuple[str, ...]]] = {
    "exemplars": ("browline_host.continual.device_learner:ExemplarLearner", ("fusion",)),
    "stats": ("browline_host.continual.device_learner:StatsLearner", ("fusion",)),
    "finetune": ("browline_host.continual.end_to_end:FineTuneLearner", ("tbn",)),
    "ewc": ("browline_host.continual.end_to_end:EwcLearner", ("tbn",)),
    "lwf": ("browline_host.continual.end_to_end:LwfLearner", ("tbn",)),
    "icarl": ("browline_host.continual.end_to_end:IcarlLearner", ("tbn",)),
    "joint": ("browline_host.continual.end_to_end:JointLearner", ("tbn",)),
}
"""Each method's `module:class` of a `ContinualLearner`, and its supported architectures, the default first."""

DEFAULT_METHOD = "exemplars"
DEFAULT_EXEMPLAR_BUDGET = 320
