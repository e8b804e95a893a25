"""The evaluation of the sign loop: the experiment, its report and the demo."""
