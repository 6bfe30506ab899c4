"""The settings and presets that are gone, each with its upgrade step."""

_GAMMA = 'Give γ a schedule, as in returns.gamma="0.98 to 0.995 by 800k saturating".'
_GAP = 'Give the gap a schedule, as in algorithm.action_gap="0.5 to 0.9 by 600k saturating".'
_MUNCHAUSEN = "For Munchausen targets, override DQN.targets in a subclass; algorithm.action_gap is their hard limit."

# Settings that have become constants, at these values.
FIXED_SETTINGS: dict[str, float] = {
    "adviser.least_psi": 0.001,
    "adviser.look_back": 0.85,
    "adviser.potential": 0.001,
    "batched.prediction_batch": 128,
    "cluster.beta1": 0.5,
    "cluster.gain": 1.5,
    "demos.entropy_weight": 0.01,
    "demos.floor": 1 / 30,
    "demos.rollout": 20,
    "demos.share": 0.25,
    "evaluation.clip_steps": 300,
    "imitation.priority_exponent": 0.6,
    "imitation.weight": 1,
    "refresher.longest": 10_000,
}

REMOVED_SETTINGS = {name: f"Leave it out: it is always {value:g}." for name, value in FIXED_SETTINGS.items()} | {
    "optimizer.final_lr_share": 'Write optimizer.lr_scale="1 to SHARE by 100%", or lr_scale=1 for a constant rate.',
    "optimizer.late_lr_share": 'Add a leg, as in optimizer.lr_scale="1 to 0.1 by 100%, to 0.01 by 1000% inverse".',
    "optimizer.anneal_decay": 'Give the decay a schedule, as in optimizer.weight_decay="0.35 to 0.035 by 100%".',
    "algorithm.first_gamma": _GAMMA,
    "algorithm.gamma_steps": _GAMMA,
    "algorithm.first_gap": _GAP,
    "algorithm.gap_steps": _GAP,
    "algorithm.temperature": _MUNCHAUSEN,
    "algorithm.gap_limit": _MUNCHAUSEN,
    "exploration.per_actor": "For several values of ε, give exploration.mixture several entries, with redraw=false.",
    "adviser.potential": "It is 0.001; scale the bonus with adviser.shaping_factor.",
    "reaction": "Leave it out: each screen is labelled with its own action.",
    "adviser.advice": "For no advice, set adviser.decay=0.",
    "adviser.shaping": "For no shaping, set adviser.shaping_factor=0.",
    "algorithm.standardize": "Leave it out: PPO always standardises. For other advantages, override PPO.loss.",
    "returns.compress_epsilon": "Leave it out: it is always 0.01 for sqrt and 0.6 for log.",
    "transfer.rescale_head": "Leave it out: a clone's policy head is rescaled, and a trained policy's is not.",
}

# The preset to use instead, and what to add to it.
REMOVED_PRESETS: dict[str, tuple[str, dict[str, object]]] = {
    "a3c-lstm": ("a3c", {"network.lstm": 256}),
    "a3c-lstm-fast": ("a3c-fast", {"network.lstm": 64}),
    "async-nstep-q": ("async-q", {"algorithm.n_step": True}),
    "dqn-nature-paper": ("dqn", {}),
    "lider-bc": ("lider", {}),
    "lider-ta": ("lider", {}),
}
