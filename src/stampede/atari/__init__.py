"""An Atari 2600 that plays exactly as ale-py's does, by translating each ROM to machine code.

Importing it registers `Stampede/Pong-v5` and the like with Gymnasium, beside each of ale-py's ids.
"""

import ale_py
import gymnasium


def _register() -> None:
    gymnasium.register_envs(ale_py)
    for spec in list(gymnasium.registry.values()):
        if spec.entry_point == "ale_py.env:AtariEnv" and spec.namespace in (None, "ALE"):
            gymnasium.register(
                f"Stampede/{spec.name}-v{spec.version}",
                entry_point="stampede.atari.env:AtariEnv",
                vector_entry_point=spec.vector_entry_point and "stampede.envs.threaded:AtariVectorEnv",
                kwargs=dict(spec.kwargs),
            )


_register()
